import re

from playwright.sync_api import expect

from tests.support.clients.browser import chromium, log_in
from tests.support.clients.console import Console, faults, operator_password, words
from tests.support.clients.surfaces import entity, field, store


def test_an_operator_goes_from_a_key_prefix_to_working_tools(on_sqlite, records):
    orders = {f"order:{n}": {"id": str(n), "state": "open", "total": n + 0.5} for n in range(30)}
    store(records, orders | {"order:<b>": {"total": "<i>lots</i>"}})
    gateway = on_sqlite.admin.create_gateway()

    with chromium() as browser:
        page = log_in(browser, on_sqlite, "admin", operator_password(on_sqlite))
        page.goto(f"/admin/gateways/{gateway.id}/add/?kind=CONTEXT_SURFACE")
        page.get_by_label("Name", exact=True).fill("Shop")
        page.get_by_label("Redis database").select_option("records")
        page.get_by_role("button", name="Add and discover tools").click()
        page.get_by_role("link", name="Data model", exact=True).click()
        page.get_by_label("Key prefix").fill("order")
        page.get_by_role("button", name="Propose an entity").click()
        expect(page.get_by_label("Key template")).to_have_value("order:{id}")

        total = page.locator(".row", has=page.locator("input[value=total]"))
        expect(total.get_by_label("Index")).to_have_value("numeric")
        total.get_by_label("Index").select_option("tag")
        page.get_by_role("button", name="Add and start indexing").click()
        expect(total.locator(".fault")).to_contain_text("A tag index takes")
        total.get_by_label("Index").select_option("numeric")
        page.get_by_role("button", name="Add and start indexing").click()

        expect(
            page.get_by_role("cell", name="Needs attention")
        ).to_be_visible()  # without a reload of ours
        expect(page.get_by_text("31 records indexed")).to_be_visible()
        expect(page.get_by_role("row", name="order:<b>")).to_contain_text("total is not of type")

    summed = gateway.agent().call("shop__summarize_order", field="total", function="sum")
    assert summed["structuredContent"]["value"] == 450


def test_editing_one_entity_keeps_the_rest_of_the_model(on_sqlite, surface_on):
    vector = {"type": "vector", "vector_dim": 3, "distance_metric": "euclidean"}
    order = entity(
        "Order",
        "order:{id}",
        field("note", "str | None", {"type": "text", "weight": 2.5, "no_stem": True}, mutable=True),
        field("state", "str", "tag", allowed_values=["new", "paid"]),
        field("total", "float", {"type": "numeric", "sortable": True}),
        field("sense", "list[float]", vector | {"source_field": "note", "embedding_model": "m"}),
        relationships=[{"name": "by", "target": "Buyer", "source_field": "id"}],
        document_type="hash",
        owner="sales",
    )
    buyer = entity("Buyer", "buyer:{id}")
    upstream = surface_on(on_sqlite, order, buyer).upstream
    console, path = Console.of_operator(on_sqlite), f"upstreams/{upstream.id}"

    def entities():
        return upstream.reload()["contextSurface"]["dataModel"]["entities"]

    opened = console.open(f"{path}/entities/Order/")
    console.submit(f"{path}/entities/Order/", **{"entity-description": "Sales."})
    assert entities() == [order | {"description": "Sales."}, buyer]
    assert console.submit(f"{path}/entities/Order/", opened).status_code == 412

    clash = console.submit(f"{path}/entities/Buyer/", **{"entity-template": "order:x:{id}"})
    assert "cannot be told apart" in faults(clash)["entity-template"]
    needed = console.submit(f"{path}/entities/Buyer/remove/")
    assert "In Order, relationships/0/target" in words(needed)
    pasted = console.submit(f"{path}/settings/", model='{"entities": [{"name": "A"}]}')
    assert faults(pasted) == {"model": "entities/0/fields: This member is required."}
    assert "No record's key starts with x:" in words(
        console.get(f"{path}/new-entity/", prefix="x:")
    )

    console.submit(f"{path}/entities/Order/remove/")
    assert entities() == [buyer]
    assert console.get(f"{path}/entities/Order/").status_code == 404


def test_a_proposal_leaves_secret_fields_out_unless_they_are_ticked(on_sqlite, surface_on, records):
    store(records, {"user:1": {"id": "1", "name": "Ann", "password_hash": "h4sh", "pin": 1234}})
    surface = surface_on(on_sqlite, entity("Other", "other:{id}"))
    console, path = Console.of_operator(on_sqlite), f"upstreams/{surface.upstream.id}"
    proposal = f"{path}/new-entity/?prefix=user:"

    def served():
        surface.upstream.reload()
        return set(surface.ask("get_user_by_id", id="1")) - {"_retrieval"}

    shown = console.get(proposal)
    assert "password_hash" in shown.text and "h4sh" not in shown.text
    console.submit(proposal)
    assert served() == {"id", "name"}

    console.submit(f"{path}/entities/User/remove/")
    [pin] = re.findall(r'value="(pin[^"]*)"', shown.text)
    console.submit(proposal, **{"entity-secret": pin})
    assert served() == {"id", "name", "pin"}

    store(records, {"session:abc": {"token": "abc", "user": "1"}})
    refused = console.submit(f"{path}/new-entity/?prefix=session:")
    assert "entity-template" in faults(refused)  # its keys would give the tokens away
