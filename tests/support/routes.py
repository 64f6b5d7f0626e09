"""Every route that the project serves, found from its URL configuration.

`python -m tests.support.routes TENANT` prints them, and opens the console's pages as the operator.
"""

import json
import re
import sys

from tests.support.crowd import run_beside, set_up_django

PARAMETER = re.compile(r"<(?:\w+:)?(\w+)>")


def all_routes(patterns=None, prefix="/"):
    from django.urls import get_resolver

    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + str(pattern.pattern)
        if hasattr(pattern, "url_patterns"):
            yield from all_routes(pattern.url_patterns, route)
        else:
            yield route


def survey_routes(server, tenant="default"):
    """By route: for a page that the tenant has records for, its `path`, `status` and `queries`."""
    return json.loads(run_beside(server, __name__, tenant))


def serves(view, tenant, row):
    from django.http import Http404

    from gateways.console.roles import Role
    from gateways.core.errors import Problem

    page = view(tenant=tenant, user_role=Role.ADMINISTRATOR, kwargs={"pk": row.pk})
    try:
        page.find_object(view.model)
    except (Problem, Http404):
        return False
    return view.applies_to(row)


def sample_path(entry, tenant):
    from mcp_endpoint.models import LoggedCall

    view, values = entry.view, {}
    if view.model:
        rows = view.model.objects.all()[:50]
        values["pk"] = next((row.pk for row in rows if serves(view, tenant, row)), None)
    calls = LoggedCall.objects.filter(gateway_id__in=tenant.gateways.values("pk"))
    values["call"] = next(iter(calls.values_list("pk", flat=True)[:1]), None)
    if any(values.get(name) is None for name in PARAMETER.findall(entry.route)):
        return None
    return "/admin/" + PARAMETER.sub(lambda found: str(values[found[1]]), entry.route)


def survey(tenant_name):
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    from gateways.console.site import console
    from gateways.models import Tenant

    tenant, client, pages = Tenant.objects.get(name=tenant_name), Client(), {}
    operator = User.objects.filter(is_superuser=True).first()
    client.force_login(operator, "django.contrib.auth.backends.ModelBackend")
    routes = list(all_routes())  # loading the URLs also registers the pages
    entries = {f"/admin/{entry.route}": entry for entry in console.nav_items}
    for route in routes:
        page = pages[route] = {"path": route in entries and sample_path(entries[route], tenant)}
        if page["path"]:
            with CaptureQueriesContext(connection) as queries:
                response = client.get(page["path"])
            page |= {
                "status": response.status_code,
                "queries": len(queries),
                "download": response.streaming,
            }
    return pages


if __name__ == "__main__":
    import asyncio

    from asgiref.sync import sync_to_async

    set_up_django()
    # On one event loop, as in a server.
    print(json.dumps(asyncio.run(sync_to_async(survey)(sys.argv[1]))))
