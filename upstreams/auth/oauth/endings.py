"""Ends connections in the same transaction as whatever they rest on."""

from typing import Any

from django.db.models.signals import post_save
from django.dispatch import receiver

from upstreams.auth.oauth.account_settings import consent_digest_of
from upstreams.models import Upstream


@receiver(post_save, sender=Upstream)
def end_with_terms(instance: Upstream, created: bool, **_: Any) -> None:
    if not created:
        instance.connections.exclude(terms=consent_digest_of(instance)).delete()
