from django.apps import AppConfig


class SignInConfig(AppConfig):
    name = "gateways.signin"
    verbose_name = "People"
