"""Saving a data model as it is changes nothing, however the request spells it."""

import json

from tests.support.clients.console import Console
from tests.support.clients.surfaces import entity, field


def test_an_unchanged_model_leaves_no_audit_entry(on_sqlite, surface_on):
    fields = field("tier", index="TAG", description="Two\nlines"), field("note", redis_indices=[])
    upstream = surface_on(on_sqlite, entity("Customer", "c:{id}", *fields, description="")).upstream
    console, page = Console.of_operator(on_sqlite), f"upstreams/{upstream.id}/entities/Customer/"
    model = upstream["contextSurface"]["dataModel"]

    def actions():
        return [entry["action"] for entry in upstream.admin.items("/audit", targetId=upstream.id)]

    assert console.submit(page).status_code == 200
    assert actions() == ["created"]
    upstream.change(contextSurface={"dataModel": json.loads(json.dumps(model, sort_keys=True))})
    assert actions() == ["created"]

    console.submit(page, **{"entity-description": "People"})
    [saved] = upstream.reload()["contextSurface"]["dataModel"]["entities"]
    assert saved["description"] == "People" and saved["fields"][1] == fields[0]
