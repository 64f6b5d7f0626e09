"""A catalog check or a token refresh that another worker has taken over writes nothing."""

import time
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import User
from django.utils import timezone

from gateways.core.errors import ToolFailure
from gateways.core.outbound.fetch import FetchFailed
from gateways.models import Gateway, Tenant
from upstreams import tasks
from upstreams.auth.oauth import accounts
from upstreams.auth.oauth.models import Connection
from upstreams.auth.oauth.provider import BASIC, OAuthClient, Tokens
from upstreams.catalog import check
from upstreams.catalog.discovery import DiscoveryFailed
from upstreams.catalog.schedule import record_check
from upstreams.models import CatalogCheck, Upstream

pytestmark = pytest.mark.django_db


@pytest.fixture
def stored():
    gateway = Gateway.objects.create(tenant=Tenant.operators(), name="a")
    return Upstream.objects.create(gateway=gateway, name="a", kind="REPO_CONTEXT")


@pytest.mark.parametrize("fails", [False, True])
def test_a_check_that_was_overtaken_leaves_the_newer_ones_result(stored, monkeypatch, fails):
    discover = check.discover_catalog

    def overtaken(upstream):
        record_check(upstream, "What the newer check found.")
        if fails:
            raise DiscoveryFailed(ToolFailure("timeout", "Older news."))
        return discover(upstream)

    monkeypatch.setattr(check, "discover_catalog", overtaken)
    CatalogCheck.objects.create(upstream=stored, due_at=timezone.now())

    tasks.check_catalogs()

    assert CatalogCheck.objects.get().error == "What the newer check found."
    assert Upstream.objects.get().active_catalog is None


def refresh(stored, monkeypatch, *, meanwhile, answer):
    """One attempt at a refresh, during which another worker sets `meanwhile` on the row."""

    async def request_tokens(client, **grant):
        await sync_to_async(Connection.objects.update)(**meanwhile)
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(accounts, "consent_digest_of", lambda upstream: "")
    monkeypatch.setattr(accounts, "from_database", lambda work, *rest: sync_to_async(work)(*rest))
    row = Connection.objects.create(
        upstream=stored,
        user=User.objects.create(username="ann"),
        sealed_client=OAuthClient("https://id.test/token", "id", BASIC, "").sealed(),
        sealed_tokens=Tokens("first", "first").sealed(),
    )
    provider = SimpleNamespace(request_tokens=request_tokens, options={})
    async_to_sync(accounts.AccountTokens(provider, stored, row.pk)._next_tokens)(row)
    return Connection.objects.get()


def live(name):
    return Tokens(name, name, time.time() + 60, time.time() + 60)


def test_a_late_refresh_does_not_replace_newer_tokens(stored, monkeypatch):
    newer = {"claimed_until": None, "sealed_tokens": live("newer").sealed()}

    row = refresh(stored, monkeypatch, meanwhile=newer, answer=live("late"))

    assert Tokens.unseal(row.sealed_tokens).refresh == "newer"


def test_a_late_refresh_is_kept_if_there_is_no_newer_one(stored, monkeypatch):
    row = refresh(stored, monkeypatch, meanwhile={"claimed_until": None}, answer=live("late"))

    assert Tokens.unseal(row.sealed_tokens).refresh == "late"


@pytest.mark.parametrize("error", ["invalid_grant", "server_error"])
def test_a_late_refusal_ends_neither_the_connection_nor_anothers_claim(stored, monkeypatch, error):
    theirs = timezone.now() + 2 * accounts.CLAIM
    refusal = FetchFailed("refused", error)

    row = refresh(stored, monkeypatch, meanwhile={"claimed_until": theirs}, answer=refusal)

    assert row.claimed_until == theirs
