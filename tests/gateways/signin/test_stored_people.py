"""What an upgrade makes of the people, blocks and admin tokens of the first release."""

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from gateways.actions.tenants import create_admin_token
from gateways.models import Person, Tenant
from gateways.people.models import Confirmation
from gateways.signin.idp.claims import Identity
from gateways.signin.idp.person_sync import sync_token_holder

ISSUER, EMAIL = "https://idp.test", "someone@example.com"
MIGRATION = ("signin", "0003_owners_and_blocks")


@pytest.fixture
def tenant(db, monkeypatch, settings):
    monkeypatch.setattr("gateways.freshness.LEASE_SECONDS", 0)
    settings.OIDC_ISSUER = ISSUER
    return Tenant.objects.create(name="upgraded")


def upgrade():
    loader = MigrationLoader(connection)
    apps = loader.project_state(MIGRATION).apps
    for operation in loader.get_migration(*MIGRATION).operations:
        operation.code(apps, None)


def signed_in(subject, **values):
    return Person.objects.create(issuer=ISSUER, subject=subject, seen_at=timezone.now(), **values)


def test_an_admin_token_gets_the_person_who_made_it(tenant):
    person = signed_in("1", user=User.objects.create_user(EMAIL))
    Person.objects.create(issuer="https://former.test", user=User.objects.create_user("former"))
    for name, user in [("theirs", EMAIL), ("operators", "admin"), ("former", "former")]:
        create_admin_token(tenant, name, actor=f"user {user}")

    upgrade()

    owners = dict(tenant.admin_tokens.values_list("name", "owner"))
    assert owners == {"theirs": person.pk, "operators": None, "former": None}


def test_a_block_on_an_email_reaches_its_person_at_once(tenant):
    person, _ = signed_in("1", email=EMAIL.title()), signed_in("2", email=f"x{EMAIL}")
    tenant.blocks.create(person=Person.objects.create(issuer=ISSUER, subject=EMAIL))
    tenant.keys.create(name="theirs", owner=person)

    upgrade()

    assert set(tenant.blocks.values_list("person__subject", flat=True)) == {EMAIL, "1"}
    assert tenant.keys.get().has_expired


def test_a_grant_to_an_email_joins_its_person_once_the_address_is_verified(tenant):
    person, now = signed_in("1", email=EMAIL), timezone.now()
    Confirmation.objects.create(person=person, at=now, asked_at=now)
    first, second = (tenant.gateways.create(name=name) for name in "ab")
    person.grants.create(gateway=first, issuer=ISSUER, tools={"readOnly": True})
    placeholder = Person.objects.create(issuer=ISSUER, subject=EMAIL)
    for gateway in (first, second):
        placeholder.grants.create(gateway=gateway, issuer=ISSUER)
    upgrade()

    sync_token_holder(Identity("1", "", EMAIL, True, frozenset()))

    held = dict(person.grants.values_list("gateway__name", "tools"))
    assert held == {"a": {"readOnly": True}, "b": None}
    assert not Person.objects.filter(subject=EMAIL).exists()
