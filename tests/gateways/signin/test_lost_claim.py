"""A worker that asked the identity provider too slowly, and was taken over."""

from asgiref.sync import sync_to_async
from django.utils import timezone

from gateways.core.outbound.fetch import FetchFailed
from gateways.models import Person
from gateways.people.models import Confirmation
from gateways.signin.idp import account_check
from gateways.signin.idp.provider import RefreshRefused


def test_its_refusal_ends_neither_the_sign_in_nor_the_other_workers_claim(
    db, settings, monkeypatch
):
    settings.OIDC_ISSUER, settings.OIDC_CLIENT_ID = "https://id.test", "gateway"
    person = Person.objects.create(issuer=settings.OIDC_ISSUER, subject="ann")
    now = timezone.now()
    then, theirs = now - 2 * account_check.REFRESH_AFTER, now + 2 * account_check.CLAIM_LIFETIME
    Confirmation.objects.create(
        person=person, at=then, asked_at=then, **account_check.refresh_token_column("once")
    )

    async def spent_by_the_other(token):
        await sync_to_async(Confirmation.objects.update)(claimed_until=theirs, asked_at=now)
        raise RefreshRefused(FetchFailed("The token is spent.", "invalid_grant", 400))

    monkeypatch.setattr(account_check.provider, "refresh", spent_by_the_other)
    account_check.reconfirm(person)

    assert not Person.objects.get().refused
    assert Confirmation.objects.get().claimed_until == theirs
