"""Who may connect an account for whom."""

from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.utils import timezone

from gateways.core.errors import Problem
from gateways.models import AgentKey, ConsoleUser, Person, Tenant, token_digest
from gateways.people.permissions import console_membership, groups_of, permissions_of
from upstreams.auth.oauth.account_settings import has_accounts
from upstreams.models import Upstream


@dataclass(frozen=True)
class ConnectLink:
    """A connect link, opened by a user who may use it."""

    upstream: Upstream
    user: User
    person: Person | None
    named_caller_id: str  # the caller in the link; empty in an administrator's
    key: AgentKey | None

    @property
    def caller_id(self) -> str:
        return self.named_caller_id or own_caller_id(self.user)


def own_caller_id(user: User) -> str:
    """The caller id of a console user's calls in the playground."""
    person: Person | None = getattr(user, "person", None)
    return person.pk if person else token_digest(f"console user {user.pk}")[:32]


def authorize_link(user: User, upstream_id: str, named_caller_id: str) -> ConnectLink:
    """Raises Problem, the same for a link that is wrong and for one that is someone else's."""
    upstream = Upstream.objects.select_related("gateway__tenant").filter(pk=upstream_id).first()
    person = Person.objects.filter(user=user).first()
    if upstream and has_accounts(upstream):
        key = live_keys(upstream.tenant).filter(caller_id=named_caller_id).first()
        link = ConnectLink(upstream, user, person, named_caller_id, key)
        if may_use_link(link):
            if upstream.gateway.is_suspended:
                raise Problem(403, "suspended", "This Gateway or its tenant is suspended.")
            return link
    detail = (
        f"It was made for someone other than {person or user}, or no longer works. A key's link "
        "is for its owner or an administrator. Nothing was connected."
    )
    raise Problem(403, "not-your-link", detail)


def may_use_link(link: ConnectLink) -> bool:
    person, key, gateway = link.person, link.key, link.upstream.gateway
    if person and person.blocks.filter(tenant=gateway.tenant).exists():
        return False
    if not link.named_caller_id:
        return administers(link.user, gateway.tenant)
    if key:
        may_connect = (person and key.owner == person) or administers(link.user, gateway.tenant)
        return may_connect and key.grants.filter(gateway=gateway).exists()
    if link.named_caller_id != own_caller_id(link.user):
        return False
    # Not their grants: an access token may name groups that a browser sign-in does not.
    tenant_ids = permissions_of(person, groups_of(person)).tenant_ids if person else frozenset()
    return gateway.tenant_id in tenant_ids or administers(link.user, gateway.tenant)


def administers(user: User, tenant: Tenant) -> bool:
    member = ConsoleUser.objects.filter(user=user).first()
    if person := getattr(user, "person", None):
        member = console_membership(person, member)
    role = member.role if member and member.tenant_id == tenant.pk else None
    return user.is_superuser or role == ConsoleUser.Role.ADMINISTRATOR


def live_keys(tenant: Tenant) -> QuerySet[AgentKey]:
    """Newest first, since a rotated key shares its caller with its successor."""
    unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    return tenant.keys.filter(unexpired).order_by("-created_at")
