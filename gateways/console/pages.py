"""The base of every page: its frame, tabs, breadcrumbs and buttons, and its error page."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar

from django.contrib.auth.models import User
from django.db.models import Model
from django.http import Http404, HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render

from gateways.console import ui
from gateways.console.roles import Role
from gateways.console.site import NavigationItem, console, url
from gateways.console.tenant_view import TenantView, not_found, shown_tenant
from gateways.core.errors import Problem

# Alpine, which Unfold is built on, needs `unsafe-eval`.
CONTENT_POLICY = (
    "default-src 'self'; script-src 'self' 'unsafe-eval'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
)


class Page(TenantView):
    section: ClassVar[str] = ""  # the name of the sidebar's page that this one lies under
    title = ""
    intro = ""
    template_name = "console/page.html"

    nav_item: NavigationItem = None  # type: ignore[assignment]

    def dispatch(self, request: HttpRequest, *arguments: Any, **path: Any) -> HttpResponseBase:
        try:
            self.check_access()
            response = super().dispatch(request, *arguments, **path)
        except Http404:
            response = self.error_page(not_found())
        except Problem as problem:
            response = self.error_page(problem)
        finally:
            shown_tenant.set("")
        response["Content-Security-Policy"] = CONTENT_POLICY
        return response

    @property
    def own_url(self) -> str:
        return f"{self.request.path}?{self.request.GET.urlencode()}".removesuffix("?")

    def action(self, label: str, name: str, /, *path: Any, style: str = "", **query: Any) -> str:
        """A button to a page that changes something, or nothing if this user may not use it."""
        item = console.named(name)
        if not self.allows(item.view):
            return ""
        address = url(name, *path, **query)
        if getattr(item.view, "instant", False):
            sent = {"_tenant": self.tenant.name}
            return ui.post_button(
                self.request, label, address, icon=item.icon, style=style, values=sent
            )
        return ui.button(label, address, icon=item.icon, style=style)

    @cached_property
    def gateway_choices(self) -> list[tuple[str, str]]:
        return list(self.tenant.gateways.order_by("name").values_list("pk", "name"))

    # What a page overrides

    def content(self) -> Iterable[str]:
        """The page's body, from the parts in `ui`. Plain strings are escaped."""
        return []

    def heading(self) -> str:
        return self.title or str(self.object or self.nav_item.menu)

    def badges(self) -> Iterable[str]:
        return []

    def parents(self) -> Iterable[Model]:
        """The records between the section and this page, for the breadcrumbs."""
        return []

    def buttons(self) -> Iterable[str]:
        return [
            self.action(item.button, item.name, self.object)
            for item in self.record_pages()
            if item.button
        ]

    # Rendering

    def get(self, request: HttpRequest, **path: Any) -> HttpResponseBase:
        return self.show(self.content())

    def has_tabs(self) -> bool:
        return bool(self.model and any(item.tab for item in console.nav_items_of(self.model)))

    def record_pages(self) -> list[NavigationItem]:
        """On a tab: the tabs and buttons of its record that this user may open."""
        items = console.nav_items_of(self.model) if self.model and self.nav_item.tab else []
        return [
            item
            for item in items
            if self.user_role >= item.view.role and item.view.applies_to(self.object)
        ]

    def breadcrumbs(self) -> list[str]:
        section = console.named(self.section) if self.section else self.nav_item
        crumbs = [] if section is self.nav_item else [ui.link(section.menu, url(section.name))]
        crumbs += map(ui.record, self.parents())
        if self.has_tabs() and not self.nav_item.tab:
            crumbs.append(ui.record(self.object))
        return crumbs

    def notices_about(self, record: Model) -> str:
        sources = console.notices[type(record)]
        return ui.join(notice for source in sources for notice in source(self, record))

    def show(self, content: Iterable[str], status: int = 200, **context: Any) -> HttpResponse:
        notices = self.nav_item.tab and self.notices_about(self.object)
        tabs = [
            (item.tab, url(item.name, self.object), item is self.nav_item)
            for item in self.record_pages()
            if item.tab
        ]
        parts = {
            "content": ui.join([notices, *content]),
            "title": self.heading(),
            "intro": self.intro,
            "crumbs": self.breadcrumbs(),
            "badges": ui.join(self.badges()),
            "buttons": ui.join(self.buttons()),
            "tabs": tabs if len(tabs) > 1 else [],
        }
        return self.respond(status, parts | context)

    def error_page(self, problem: Problem) -> HttpResponse:
        title = "Not found" if problem.status == 404 else problem.document()["title"]
        home = ui.button("Back to the dashboard", url("index"))
        content = ui.card("", ui.empty("search_off", title, problem.detail, home))
        return self.respond(problem.status, {"title": title, "content": content})

    def respond(self, status: int, context: dict[str, Any]) -> HttpResponse:
        self.request.current_app = console.name
        user = self.request.user
        has_password = isinstance(user, User) and user.has_usable_password()
        change_password = {"title": "Change password", "link": url("password_change")}
        frame = console.each_context(self.request) | {
            "sidebar_navigation": console.menu(self.user_role, self.section or self.nav_item.name),
            "tenant": self.tenant,
            "own_url": self.own_url,
            "home": url("index"),
            "switch_tenant": self.user_role == Role.OPERATOR and url("tenants"),
            "account_links": [change_password] if has_password else [],
            "role": self.user_role.name.lower(),
        }
        return render(self.request, self.template_name, frame | context, status=status)
