"""The base of every page. It alone checks roles and keeps each tenant to its own records."""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import Any, ClassVar

from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.db.models import Model, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.views import View

from gateways.console import ui
from gateways.console.roles import (
    TENANT_PARAMETER,
    Role,
    choose_tenant,
    named_tenant,
    role_of,
    tenant_of,
)
from gateways.console.site import NavigationItem, console, shown_tenant, url
from gateways.core.errors import Problem
from gateways.models import Tenant

# Alpine, which Unfold is built on, needs `unsafe-eval`.
CONTENT_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
)
ROWS_PER_PAGE = 50


class Page(View):
    role: ClassVar[Role] = Role.VIEWER  # who may open it
    role_to_post: ClassVar[Role] = Role.ADMINISTRATOR
    works_while_suspended: ClassVar[bool] = False  # as revoking and deleting do

    # With a model, `<pk>` in the route is looked up in the user's tenant, as `self.object`.
    model: ClassVar[type[Model] | None] = None
    tenant_path: ClassVar[str] = "tenant"  # from the model; "" for Tenant itself

    section: ClassVar[str] = ""  # the name of the sidebar's page that this one lies under
    title = ""
    intro = ""
    template_name = "console/page.html"

    entry: NavigationItem = None  # type: ignore[assignment]
    object: Any = None
    tenant: Tenant
    actor: str

    def dispatch(self, request: HttpRequest, *arguments: Any, **path: Any) -> HttpResponseBase:
        self.user_role = role_of(request)
        self.actor = f"user {request.user.get_username()}"
        try:
            self.admit()
            response = super().dispatch(request, *arguments, **path)
        except Http404:
            response = self.refusal(missing())
        except Problem as problem:
            response = self.refusal(problem)
        finally:
            shown_tenant.set("")
        response["Content-Security-Policy"] = CONTENT_POLICY
        return response

    def admit(self) -> None:
        request = self.request
        self.tenant = tenant_of(request)
        named = named_tenant(request)
        if any("\0" in str(text) for text in [request.path, named, *request.GET.values()]):
            raise missing()  # PostgreSQL cannot look it up
        if named and named != self.tenant.name:
            self.tenant = self.find_tenant(named)
        self.pin_tenant()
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
        raise missing()

    def pin_tenant(self) -> None:
        """Name the tenant in the operator's links, those made from this page's query included."""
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

    @property
    def own_url(self) -> str:
        return f"{self.request.path}?{self.request.GET.urlencode()}".removesuffix("?")

    def find_object(self, model: type[Model]) -> None:
        records = model._default_manager.all()
        if self.user_role < Role.OPERATOR:
            records = records.filter(**{self.tenant_path or "pk": self.tenant.pk})
        self.object = records.filter(pk=self.kwargs["pk"]).first()
        if self.object is None:
            raise missing()
        if self.user_role == Role.OPERATOR and self.tenant_path:
            self.tenant = reduce(getattr, self.tenant_path.split("__"), self.object)
            choose_tenant(self.request, self.tenant)
            self.pin_tenant()

    @property
    def may_post(self) -> bool:
        return self.allows(type(self))

    def allows(self, view: "type[Page]") -> bool:
        """Whether this user may do what that page does."""
        return self.user_role >= max(view.role, view.role_to_post) and (
            view.works_while_suspended or not self.tenant.suspended
        )

    def refuse_own(self) -> None:
        """For pages that change the account that `self.object` stands for."""
        if self.object.user_id == self.request.user.pk:
            raise Problem(409, "not-allowed", "Ask another administrator to change your account.")

    def action(self, label: str, name: str, /, *path: Any, style: str = "", **query: Any) -> str:
        """A button to a page that changes something, or nothing if this user may not use it."""
        entry = console.named(name)
        if not self.allows(entry.view):
            return ""
        address = url(name, *path, **query)
        if getattr(entry.view, "instant", False):
            sent = {"_tenant": self.tenant.name}
            return ui.post_button(
                self.request, label, address, icon=entry.icon, style=style, values=sent
            )
        return ui.button(label, address, icon=entry.icon, style=style)

    @cached_property
    def gateway_choices(self) -> list[tuple[str, str]]:
        return list(self.tenant.gateways.order_by("name").values_list("pk", "name"))

    # What a page overrides

    @classmethod
    def applies_to(cls, record: Any) -> bool:
        """Whether this record gets the page's tab or button."""
        return True

    def content(self) -> Iterable[str]:
        """The page's body, from the parts in `ui`. Plain strings are escaped."""
        return []

    def heading(self) -> str:
        return self.title or str(self.object or self.entry.menu)

    def badges(self) -> Iterable[str]:
        return []

    def parents(self) -> Iterable[Model]:
        """The records between the section and this page, for the breadcrumbs."""
        return []

    def buttons(self) -> Iterable[str]:
        return [
            self.action(entry.button, entry.name, self.object)
            for entry in self.siblings()
            if entry.button
        ]

    # Rendering

    def get(self, request: HttpRequest, **path: Any) -> HttpResponseBase:
        return self.show(self.content())

    def has_tabs(self) -> bool:
        return bool(self.model and any(entry.tab for entry in console.entries_of(self.model)))

    def siblings(self) -> list[NavigationItem]:
        entries = console.entries_of(self.model) if self.model and self.entry.tab else []
        return [
            entry
            for entry in entries
            if self.user_role >= entry.view.role and entry.view.applies_to(self.object)
        ]

    def crumbs(self) -> list[str]:
        section = console.named(self.section) if self.section else self.entry
        crumbs = [] if section is self.entry else [ui.link(section.menu, url(section.name))]
        crumbs += map(ui.record, self.parents())
        if self.has_tabs() and not self.entry.tab:
            crumbs.append(ui.record(self.object))
        return crumbs

    def notices_about(self, record: Model) -> str:
        sources = console.notices[type(record)]
        return ui.join(notice for source in sources for notice in source(self, record))

    def show(self, content: Iterable[str], status: int = 200, **context: Any) -> HttpResponse:
        tabs = [
            (entry.tab, url(entry.name, self.object), entry is self.entry)
            for entry in self.siblings()
            if entry.tab
        ]
        return self.respond(
            status,
            {
                "content": ui.join([self.entry.tab and self.notices_about(self.object), *content]),
                "title": self.heading(),
                "intro": self.intro,
                "crumbs": self.crumbs(),
                "badges": ui.join(self.badges()),
                "buttons": ui.join(self.buttons()),
                "tabs": tabs if len(tabs) > 1 else [],
                **context,
            },
        )

    def refusal(self, problem: Problem) -> HttpResponse:
        title = "Not found" if problem.status == 404 else problem.document()["title"]
        home = ui.button("Back to the dashboard", url("index"))
        content = ui.card("", ui.empty("search_off", title, problem.detail, home))
        return self.respond(problem.status, {"title": title, "content": content})

    def account_links(self) -> list[dict[str, str]]:
        user = self.request.user
        has_password = isinstance(user, User) and user.has_usable_password()
        return (
            [{"title": "Change password", "link": url("password_change")}] if has_password else []
        )

    def respond(self, status: int, context: dict[str, Any]) -> HttpResponse:
        self.request.current_app = console.name
        frame = console.each_context(self.request) | {
            "sidebar_navigation": console.menu(self.user_role, self.section or self.entry.name),
            "tenant": self.tenant,
            "own_url": self.own_url,
            "home": url("index"),
            "switch_tenant": self.user_role == Role.OPERATOR and url("tenants"),
            "account_links": self.account_links(),
            "role": self.user_role.name.lower(),
        }
        return render(self.request, self.template_name, frame | context, status=status)


def missing() -> Problem:
    return Problem(404, "resource-not-found", "There is no such page, or it was deleted.")


class ListPage(Page):
    """A searchable table in pages."""

    columns: ClassVar[Sequence[str]]  # a leading ">" aligns one to the right
    search_fields: ClassVar[Sequence[str]] = ()

    def rows(self) -> QuerySet[Any] | Sequence[Any]:
        """Start from `self.tenant` or `self.object`, and fetch here all that `cells` reads."""
        raise NotImplementedError

    def cells(self, row: Any) -> Sequence[Any]:
        raise NotImplementedError

    def table(self, shown: list[Any]) -> str:
        return ui.table(self.columns, map(self.cells, shown))

    def nothing_yet(self) -> str:
        return ui.empty("inbox", "Nothing here yet")

    def matching(self, rows: Any, words: str) -> Any:
        conditions = (Q(**{f"{name}__icontains": words}) for name in self.search_fields)
        return rows.filter(reduce(or_, conditions))

    def prepare(self, shown: list[Any]) -> None:
        """Fetch, for the rows of one page together, what would be too slow for all."""

    @property
    def words(self) -> str:
        return self.request.GET.get("q", "").strip()[:200] if self.search_fields else ""

    def found(self) -> Any:
        return self.matching(self.rows(), self.words) if self.words else self.rows()

    def content(self) -> Iterable[str]:
        page = Paginator(self.found(), ROWS_PER_PAGE).get_page(self.request.GET.get("page"))
        shown = list(page)
        if not shown and not self.words:
            return [ui.card("", self.nothing_yet())]
        self.prepare(shown)
        listing = {
            "page": page,
            "words": self.words,
            "searchable": bool(self.search_fields),
            "table": self.table(shown) or ui.empty("search_off", "Nothing matches this search"),
        }
        return [ui.partial("console/list.html", listing, self.request)]
