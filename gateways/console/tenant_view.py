"""The access checks of every page: its user's role, and that its record is their tenant's."""

from contextvars import ContextVar
from functools import reduce
from typing import Any, ClassVar

from django.db.models import Model
from django.views import View

from gateways.console.roles import (
    TENANT_PARAMETER,
    Role,
    choose_tenant,
    requested_tenant_name,
    role_of,
    tenant_of,
)
from gateways.core.errors import Problem
from gateways.models import Tenant

# While one of the operator's pages is served: the name of its tenant, for `url` to pass on.
shown_tenant: ContextVar[str] = ContextVar("shown_tenant", default="")


class TenantView(View):
    role: ClassVar[Role] = Role.VIEWER  # who may open it
    role_to_post: ClassVar[Role] = Role.ADMINISTRATOR
    works_while_suspended: ClassVar[bool] = False  # as revoking and deleting do

    # With a model, `<pk>` in the route is looked up in the user's tenant, as `self.object`.
    model: ClassVar[type[Model] | None] = None
    tenant_path: ClassVar[str] = "tenant"  # from the model; "" for Tenant itself

    object: Any = None
    tenant: Tenant
    user_role: Role
    actor: str

    def check_access(self) -> None:
        """Set the attributes above from the request. Raises a 403 or 404 Problem."""
        request = self.request
        self.user_role = role_of(request)
        self.actor = f"user {request.user.get_username()}"
        self.tenant = tenant_of(request)
        named = requested_tenant_name(request)
        if any("\0" in str(text) for text in [request.path, named, *request.GET.values()]):
            raise not_found()  # PostgreSQL cannot look it up
        if named and named != self.tenant.name:
            self.tenant = self.find_tenant(named)
        self.keep_tenant_in_links()
        if self.model:
            self.find_object(self.model)
        reads = request.method in ("GET", "HEAD")
        if self.user_role < self.role or (not reads and self.user_role < self.role_to_post):
            raise Problem(403, "not-allowed", "Your role does not allow this.")
        if not reads and not self.may_post:
            raise Problem(403, "not-allowed", "This tenant is suspended.")

    def find_tenant(self, name: str) -> Tenant:
        if self.user_role == Role.OPERATOR and (found := Tenant.objects.filter(name=name).first()):
            return found
        raise not_found()

    def keep_tenant_in_links(self) -> None:
        """Make the operator's links name the tenant, including those built from the query."""
        if self.user_role == Role.OPERATOR:
            shown_tenant.set(self.tenant.name)
            if not self.finds_tenant_by_record():
                query = self.request.GET.copy()
                query[TENANT_PARAMETER] = self.tenant.name
                self.request.GET = query  # type: ignore[assignment]

    @classmethod
    def finds_tenant_by_record(cls) -> bool:
        """Whether the record in its path belongs to one tenant, as a person does not."""
        return hasattr(cls.model, cls.tenant_path.partition("__")[0])

    @classmethod
    def applies_to(cls, record: Any) -> bool:
        """Whether this record gets the page's tab or button."""
        return True

    def find_object(self, model: type[Model]) -> None:
        records = model._default_manager.all()
        if self.user_role < Role.OPERATOR:
            records = records.filter(**{self.tenant_path or "pk": self.tenant.pk})
        self.object = records.filter(pk=self.kwargs["pk"]).first()
        if self.object is None:
            raise not_found()
        if self.user_role == Role.OPERATOR and self.tenant_path:
            self.tenant = reduce(getattr, self.tenant_path.split("__"), self.object)
            choose_tenant(self.request, self.tenant)
            self.keep_tenant_in_links()

    @property
    def may_post(self) -> bool:
        return self.allows(type(self))

    def allows(self, view: "type[TenantView]") -> bool:
        """Whether this user may post to that page."""
        return self.user_role >= max(view.role, view.role_to_post) and (
            view.works_while_suspended or not self.tenant.suspended
        )

    def forbid_own_account(self) -> None:
        """Raise a 409 Problem if `self.object` stands for the user's own account."""
        if self.object.user_id == self.request.user.pk:
            raise Problem(409, "not-allowed", "Ask another administrator to change your account.")


def not_found() -> Problem:
    return Problem(404, "resource-not-found", "There is no such page, or it was deleted.")
