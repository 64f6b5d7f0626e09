from django.urls import path

from gateways.signin.browser import login, portal
from gateways.signin.oauth import consent, server

urlpatterns = [
    path(".well-known/oauth-authorization-server", server.metadata),
    path("oauth/register", server.register),
    path("oauth/authorize", consent.authorize),
    path("oauth/token", server.token),
    path("oauth/revoke", server.revoke),
    path("oauth/login", login.start, name="sign-in"),
    path("oauth/callback", login.callback),
    path("oauth/logout", login.sign_out, name="sign-out"),
    path("me/", portal.home, name="me"),
    path("me/clients/<slug:pk>/end", portal.end_client, name="my-client-end"),
]
