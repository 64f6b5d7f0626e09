from collections.abc import Iterable

from django.db.models import Model

from gateways.models import AuditEntry, Tenant


def record_change(
    tenant: Tenant, actor: str, action: str, target: Model, changed: Iterable[str] = ()
) -> None:
    """Call inside the write's transaction, and before a delete clears the target's id."""
    entry_for(tenant, actor, action, target, changed).save()


def record_changes(
    tenant: Tenant, actor: str, changes: Iterable[tuple[str, Model, list[str]]]
) -> None:
    """The same for many, each an action, its target and what changed."""
    AuditEntry.objects.bulk_create(entry_for(tenant, actor, *change) for change in changes)


def entry_for(
    tenant: Tenant, actor: str, action: str, target: Model, changed: Iterable[str] = ()
) -> AuditEntry:
    return AuditEntry(
        tenant=tenant,
        actor=actor,
        action=action,
        target_type=str(target._meta.verbose_name),
        target_id=str(target.pk),
        target_name=str(target),
        changed=list(changed),
    )
