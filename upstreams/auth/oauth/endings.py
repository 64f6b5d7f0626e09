"""Ends connections in the same transaction as whatever they rest on."""

from typing import Any

from django.contrib.auth.models import User
from django.db.models.signals import post_save, pre_delete, pre_save
from django.dispatch import receiver

from gateways.models import AgentKey, Person, Tenant
from gateways.people.signals import person_blocked
from upstreams.auth.oauth.account_settings import consent_digest_of
from upstreams.auth.oauth.accounts import delete_connections
from upstreams.auth.oauth.actions import disconnect
from upstreams.auth.oauth.models import Connection
from upstreams.models import Upstream


@receiver(person_blocked)
def end_with_block(person: Person, tenant: Tenant, actor: str, **_: Any) -> None:
    """Those that they made for other people's keys too, since these act as them."""
    disconnect(person.connections.filter(upstream__gateway__tenant=tenant), actor=actor)


@receiver(pre_delete, sender=AgentKey)
def end_with_key(instance: AgentKey, **_: Any) -> None:
    rotations = instance.tenant.keys.filter(caller_id=instance.caller_id)
    if not rotations.filter(created_at__gt=instance.created_at).exists():
        Connection.objects.filter(caller_id=instance.caller_id).delete()


@receiver(pre_save, sender=AgentKey)
def end_with_ownership(instance: AgentKey, **_: Any) -> None:
    """A key's new owner does not inherit the last one's accounts."""
    owner_id = AgentKey.objects.filter(pk=instance.pk).values_list("owner", flat=True).first()
    if owner_id not in (None, instance.owner_id):
        Connection.objects.filter(caller_id=instance.caller_id, person=owner_id).delete()


@receiver(post_save, sender=Upstream)
def end_with_terms(instance: Upstream, created: bool, **_: Any) -> None:
    if not created:
        instance.connections.exclude(terms=consent_digest_of(instance)).delete()


@receiver(pre_delete, sender=User)
def end_with_user(instance: User, **_: Any) -> None:
    """The rows would go anyway, but workers must hear of it."""
    if connections := Connection.objects.filter(user=instance):
        delete_connections(connections)
