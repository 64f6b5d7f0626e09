from importlib import import_module

from django.apps import AppConfig


class UpstreamOAuthConfig(AppConfig):
    name = "upstreams.auth.oauth"
    label = "upstream_oauth"

    def ready(self) -> None:
        import_module("upstreams.auth.oauth.endings")
