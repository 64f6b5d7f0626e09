from django.urls import path

from gateways.api import audit, databases, gateways, health, keys, people
from gateways.core.paths import CONTROL_PLANE, DATA_PLANE

# Served under CONTROL_PLANE.
control_plane = [
    path("gateways", gateways.GatewayList.as_view()),
    path("gateways/<str:gatewayId>", gateways.GatewayDetail.as_view()),
    path("gateways/<str:gatewayId>/cache", gateways.GatewayCache.as_view()),
    path("audit", audit.AuditTrail.as_view()),
    path("databases", databases.DatabaseList.as_view()),
    path("people", people.PersonList.as_view()),
    path("people/<str:personId>", people.PersonDetail.as_view()),
    path("people/<str:personId>/block", people.PersonBlock.as_view()),
]

urlpatterns = [
    path("v1/api-keys", keys.KeyList.as_view()),
    path("v1/api-keys/<str:keyId>", keys.KeyDetail.as_view()),
    path("v1/api-keys/<str:keyId>/rotate", keys.KeyRotation.as_view()),
    path("v1/subject-grants", people.GrantList.as_view()),
    path("v1/subject-grants/apply", people.GrantApplication.as_view()),
    *(
        path(f"{prefix}/health/{name}"[1:], view.as_view())
        for prefix in ("", CONTROL_PLANE, DATA_PLANE)
        for name, view in health.VIEWS.items()
    ),
]
