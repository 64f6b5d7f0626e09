"""The admin site that carries the pages.

It routes no ModelAdmin: those write inside a transaction of their own, and their lookups,
filters and history reach across tenants.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db.models import Model
from django.http import HttpRequest
from django.urls import URLPattern, path, reverse
from unfold.sites import UnfoldAdminSite

from gateways.console.roles import TENANT_PARAMETER, Role, role_of
from gateways.console.tenant_view import TenantView, shown_tenant

P = TypeVar("P", bound=type[TenantView])
Notices = Callable[[Any, Any], Iterable[str]]  # takes the page and its record

MENU_GROUPS = ["", "Configure", "Activity", "Administration"]


@dataclass(frozen=True)
class NavigationItem:
    """A page's place in the console."""

    route: str
    name: str
    view: type[TenantView]
    menu: str = ""
    icon: str = ""
    group: str = "Configure"
    tab: str = ""
    button: str = ""
    order: int = 50


class Console(UnfoldAdminSite):
    login_template = "console/login.html"

    def __init__(self) -> None:
        super().__init__()
        self.nav_items: list[NavigationItem] = []
        # What these yield for a record is shown above each of its tabs.
        self.notices: dict[type[Model], list[Notices]] = defaultdict(list)

    def has_permission(self, request: HttpRequest) -> bool:
        return role_of(request) > Role.NONE

    def get_urls(self) -> list[URLPattern]:
        # Fixed routes first, so that `gateways/new/` is not taken for a Gateway's id.
        items = sorted(self.nav_items, key=lambda item: item.route.count("<"))
        return [
            path("login/", self.login, name="login"),
            path("logout/", self.admin_view(self.logout), name="logout"),
            *(
                path(item.route, self.admin_view(item.view.as_view(nav_item=item)), name=item.name)
                for item in items
            ),
        ]

    def nav_items_of(self, model: type[Model]) -> list[NavigationItem]:
        return [item for item in self.nav_items if item.view.model is model]

    def named(self, name: str) -> NavigationItem:
        return next(item for item in self.nav_items if item.name == name)

    def needs_tenant(self, name: str) -> bool:
        """Whether only its query can tell the page which tenant to show."""
        views = (item.view for item in self.nav_items if item.name == name)
        return any(not view.finds_tenant_by_record() for view in views)

    def menu(self, role: Role, section: str) -> list[dict[str, Any]]:
        """The sidebar, in the shape that Unfold draws."""
        return [
            {
                "title": group,
                "items": [
                    {
                        "title": item.menu,
                        "icon": item.icon,
                        "link": url(item.name),
                        "active": item.name == section,
                        "has_permission": role >= item.view.role,
                    }
                    for item in self.nav_items
                    if item.menu and item.group == group
                ],
            }
            for group in MENU_GROUPS
        ]


console = Console()


def page(route: str, name: str, **place: Any) -> Callable[[P], P]:
    """Serve a page under /admin/. `place` is the rest of its NavigationItem."""

    def register(view: P) -> P:
        console.nav_items.append(NavigationItem(route, name, view, **place))
        console.nav_items.sort(key=lambda item: item.order)
        return view

    return register


def url(name: str, /, *path: Any, **query: Any) -> str:
    """A page's address. A record in `path` stands for its id."""
    if (tenant := shown_tenant.get()) and console.needs_tenant(name):
        query.setdefault(TENANT_PARAMETER, tenant)
    steps = [step.pk if isinstance(step, Model) else step for step in path]
    return reverse(f"admin:{name}", args=steps, query=query)


def url_of(record: Model) -> str:
    """The address of a record's first tab."""
    return url(next(item.name for item in console.nav_items_of(type(record)) if item.tab), record)
