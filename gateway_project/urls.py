from django.urls import include, path
from django.views.generic import RedirectView
from drf_spectacular.views import SpectacularJSONAPIView, SpectacularSwaggerView

from gateway_project.config_as_code import api as configuration_api
from gateway_project.startup import wire_console
from gateways.api import urls as gateways_api
from gateways.core.paths import CONTROL_PLANE
from gateways.signin import urls as signin
from mcp_endpoint import api as calls_api
from mcp_endpoint import effective_tools
from mcp_endpoint.calllog.metrics import MetricsView
from repocontext.api import urls as repos_api
from upstreams.api import urls as upstreams_api
from upstreams.auth.oauth import api as connections_api
from upstreams.auth.oauth import pages as connecting

control_plane = [
    *gateways_api.control_plane,
    *effective_tools.urlpatterns,
    *upstreams_api.urlpatterns,
    *connections_api.urlpatterns,
    *calls_api.urlpatterns,
    *repos_api.urlpatterns,
    *configuration_api.urlpatterns,
    path("openapi.json", SpectacularJSONAPIView.as_view(), name="openapi"),
    path("docs", SpectacularSwaggerView.as_view(url_name="openapi"), name="api-docs"),
]

urlpatterns = [
    path("", RedirectView.as_view(url="/admin/")),
    path("admin/", wire_console().urls),
    path(f"{CONTROL_PLANE[1:]}/", include(control_plane)),
    path("metrics", MetricsView.as_view()),
    *gateways_api.urlpatterns,
    *signin.urlpatterns,
    *connecting.urlpatterns,
]

handler404 = "gateways.api.problems.no_such_route"
