from django.apps import AppConfig


class PeopleConfig(AppConfig):
    name = "gateways.people"
    label = "signin"  # stored: in table names, the migration history and backups
    verbose_name = "People"
