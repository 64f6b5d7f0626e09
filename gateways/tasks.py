from django.db.models import Q
from django.utils import timezone

from gateways.models import AdminToken, AgentKey, Person
from gateways.people.models import CODE_LIFETIME, IDLE_LIFETIME, Authorization, TokenGroup
from gateways.signin.idp.account_check import due_confirmations, reconfirm


def forget_lapsed_authorizations() -> None:
    now = timezone.now()
    never_used = Q(turn=0, created_at__lt=now - CODE_LIFETIME)
    Authorization.objects.filter(never_used | Q(renewed_at__lt=now - IDLE_LIFETIME)).delete()


def forget_old_token_groups() -> None:
    TokenGroup.objects.filter(seen_at__lt=timezone.now() - IDLE_LIFETIME).delete()


def confirm_owners() -> None:
    """What they own is used while they are away. Asking also keeps their refresh token alive."""
    owners = (
        Q(person__in=AgentKey.objects.values("owner"))
        | Q(person__in=AdminToken.objects.values("owner"))
        | Q(person__in=Person.objects.exclude(connections=None))
    )
    for confirmation in due_confirmations().filter(owners).select_related("person"):
        reconfirm(confirmation.person)
