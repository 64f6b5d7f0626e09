from collections.abc import Iterable

from django.db.models import Model

from gateways.models import AuditEntry, Tenant


def record_change(
    tenant: Tenant, actor: str, action: str, target: Model, changed: Iterable[str] = ()
) -> None:
    """Call inside the write's transaction, and before a delete clears the target's id."""
    record_changes(tenant, actor, [(action, target, changed)])


def record_changes(
    tenant: Tenant, actor: str, changes: Iterable[tuple[str, Model, Iterable[str]]]
) -> None:
    """Record several changes, each an action, its target and the names of what changed."""
    AuditEntry.objects.bulk_create(
        AuditEntry(
            tenant=tenant,
            actor=actor,
            action=action,
            target_type=str(target._meta.verbose_name),
            target_id=str(target.pk),
            target_name=str(target),
            changed=list(changed),
        )
        for action, target, changed in changes
    )
