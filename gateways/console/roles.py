"""Who a console user is, and which tenant they are looking at."""

from enum import IntEnum

from django.http import HttpRequest

from gateways.models import ConsoleUser, Tenant
from gateways.people.permissions import console_membership

CHOSEN_TENANT = "tenant"  # in the session
TENANT_PARAMETER = "tenant"


class Role(IntEnum):
    NONE = 0
    VIEWER = 1
    ADMINISTRATOR = 2
    OPERATOR = 3


def membership(request: HttpRequest) -> ConsoleUser | None:
    if "console_membership" not in vars(request):  # a page asks several times
        member = getattr(request.user, "console", None)
        if person := getattr(request.user, "person", None):
            member = console_membership(person, member)
        vars(request)["console_membership"] = member
    found: ConsoleUser | None = vars(request)["console_membership"]
    return found


def role_of(request: HttpRequest) -> Role:
    if not request.user.is_active:
        return Role.NONE
    if request.user.is_superuser:
        return Role.OPERATOR
    member = membership(request)
    return Role[member.role] if member else Role.NONE


def tenant_of(request: HttpRequest) -> Tenant:
    """A user's own tenant, or the one that the operator chose last."""
    if not request.user.is_superuser and (member := membership(request)):
        return member.tenant
    name = request.session.get(CHOSEN_TENANT, "")
    return Tenant.objects.filter(name=name).first() or Tenant.operators()


def requested_tenant_name(request: HttpRequest) -> str:
    """The tenant of the page that a form or link was on. Another tab may have chosen another."""
    return request.POST.get("_tenant") or request.GET.get(TENANT_PARAMETER, "")


def choose_tenant(request: HttpRequest, tenant: Tenant) -> None:
    if request.session.get(CHOSEN_TENANT) != tenant.name:
        request.session[CHOSEN_TENANT] = tenant.name
