from django.apps import AppConfig

from gateway_project.startup import wire_apps


class GatewayProjectConfig(AppConfig):
    name = "gateway_project"

    def ready(self) -> None:
        wire_apps()
