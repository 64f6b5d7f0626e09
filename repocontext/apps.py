from django.apps import AppConfig


class RepoContextConfig(AppConfig):
    name = "repocontext"
    verbose_name = "Repo context"
