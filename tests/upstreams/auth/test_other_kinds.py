"""Credentials serve a kind whose member and URL have names of their own."""

import pytest

from gateways.core.encryption import encrypt
from gateways.core.errors import InvalidData
from upstreams.auth.configuration import merge_credentials
from upstreams.auth.credentials import Credentials
from upstreams.auth.kind import HttpKind
from upstreams.kinds import KINDS
from upstreams.models import Upstream


class RestKind(HttpKind):
    name, member, url_member = "REST", "rest", "baseUrl"
    check_stored = discover = send = None

    def configure(self, upstream, sent):
        return merge_credentials(upstream, upstream.settings | sent, sent)


@pytest.fixture
def kind(monkeypatch):
    monkeypatch.setitem(KINDS, "REST", RestKind())
    return KINDS["REST"]


@pytest.fixture
def saved(kind):
    sent = {
        "baseUrl": "https://api.example.com/v1?token=in-the-url",
        "authentication": {"methods": [{"kind": "BEARER", "bearer": {"value": "in-a-header"}}]},
    }
    merged = kind.configure(Upstream(kind="REST"), sent)
    return Upstream(kind="REST", settings=merged.settings, sealed_secrets=encrypt(merged.secrets))


def test_secrets_leave_the_settings_and_return_in_requests(kind, saved):
    credentials = Credentials(saved)

    assert kind.address(saved) == "https://api.example.com/v1"
    assert "in-a-header" not in str(saved.settings) and "in-the-url" not in str(saved.settings)
    assert credentials.url == "https://api.example.com/v1?token=in-the-url"
    assert credentials.headers == {"authorization": "Bearer in-a-header"}


def test_a_new_url_needs_the_secrets_again_at_the_kinds_own_pointers(kind, saved):
    place = "/rest/authentication/methods/0/bearer/value"

    with pytest.raises(InvalidData) as refused:
        kind.configure(saved, {"baseUrl": "https://other.example.com/v1"})

    assert list(refused.value.faults) == [place]
    assert place in kind.secret_places(saved)
    assert kind.secret_destination(saved, place) == "https://api.example.com"
