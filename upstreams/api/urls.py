from django.urls import path

from upstreams.api import policies, reviews, views

UPSTREAMS = "gateways/<str:gatewayId>/upstreams"
PENDING = f"{UPSTREAMS}/<str:upstreamId>/pending-catalog"
POLICY = f"{UPSTREAMS}/<str:upstreamId>/tools/<path:toolName>/policy"

urlpatterns = [
    path(UPSTREAMS, views.UpstreamList.as_view()),
    path(f"{UPSTREAMS}/<str:upstreamId>", views.UpstreamDetail.as_view()),
    path(f"{UPSTREAMS}/<str:upstreamId>/refresh", views.UpstreamRefresh.as_view()),
    path(f"{UPSTREAMS}/<str:upstreamId>/tools", views.UpstreamTools.as_view()),
    path(POLICY, policies.ToolPolicyDetail.as_view()),
    path(f"{UPSTREAMS}/<str:upstreamId>/check", reviews.UpstreamCheck.as_view()),
    path(PENDING, reviews.PendingCatalogDetail.as_view()),
    path(f"{PENDING}/accept", reviews.PendingCatalogAcceptance.as_view()),
    path(f"{PENDING}/dismiss", reviews.PendingCatalogDismissal.as_view()),
]
