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
from gateways.console.roles import (
    Role,
)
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

    entry: NavigationItem = None  # type: ignore[assignment]

    def dispatch(self, request: HttpRequest, *arguments: Any, **path: Any) -> HttpResponseBase:
        try:
            self.check_access()
            response = super().dispatch(request, *arguments, **path)
        except Http404:
            response = self.refusal(not_found())
        except Problem as problem:
            response = self.refusal(problem)
        finally:
            shown_tenant.set("")
        response["Content-Security-Policy"] = CONTENT_POLICY
        return response

    @property
    def own_url(self) -> str:
        return f"{self.request.path}?{self.request.GET.urlencode()}".removesuffix("?")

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
