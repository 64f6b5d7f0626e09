from django.apps import AppConfig


class UpstreamOAuthConfig(AppConfig):
    name = "upstreams.auth.oauth"
    label = "upstream_oauth"
