"""How the gateway asks each kind of identity provider for a refresh token."""

from unittest.mock import AsyncMock

import pytest

from gateways.signin.idp.provider import GOOGLE, IdentityProvider

OFFLINE = {"scopes_supported": ["openid", "offline_access"]}


@pytest.mark.parametrize(
    ("metadata", "parameters"),
    [
        (OFFLINE, {"prompt": "consent"}),
        ({"scopes_supported": ["openid"]}, {}),
        (OFFLINE | {"cloud_instance_name": "microsoftonline.com"}, {}),
        ({"issuer": GOOGLE}, {"access_type": "offline", "prompt": "consent"}),
    ],
    ids=["standard", "no-offline-access", "entra", "google"],
)
async def test_consent_is_prompted_for_where_it_helps(metadata, parameters, settings, monkeypatch):
    settings.OIDC_ISSUER = metadata.get("issuer", "https://idp.test")
    monkeypatch.setattr(IdentityProvider, "metadata", AsyncMock(return_value=metadata))

    assert await IdentityProvider().offline_parameters() == parameters
