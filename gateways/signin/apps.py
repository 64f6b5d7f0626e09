from importlib import import_module

from django.apps import AppConfig
from django.conf import settings


class SignInConfig(AppConfig):
    name = "gateways.signin"
    verbose_name = "People"

    def ready(self) -> None:
        if settings.OIDC_ISSUER:  # now, so that the first token does not hold the event loop
            import_module("gateways.signin.idp.provider")
