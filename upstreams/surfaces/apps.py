from django.apps import AppConfig


class SurfacesConfig(AppConfig):
    name = "upstreams.surfaces"
    verbose_name = "Context Surfaces"
