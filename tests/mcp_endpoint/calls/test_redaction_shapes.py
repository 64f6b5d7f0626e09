"""A redacted name's values stay hidden, however a result spells or arranges them."""

import json
from random import Random

import pytest
from mcp.server.mcpserver import MCPServer

from tests.support.clients.agent import meta, official_client
from tests.support.planting import (
    ENCODINGS,
    NAMES,
    TABLES,
    described,
    parts,
    planted,
    records,
    spellings,
)
from tests.support.servers.sdk_upstream import serve_sdk
from tests.support.servers.upstream import data_result, text_result
from upstreams.redaction.results import NotRedactable, redact

HIDDEN = "[redacted]"
SECRET = "Zq7PlantedValue9fK2xW4mT8bR6"
SPELLINGS = spellings(SECRET)
EVERYWHERE = [f"$..['{name}']" for name in NAMES]


def redacted_result(result, *paths):
    structured = result.get("structuredContent")
    bodies = json.dumps(result["content"]), json.dumps(structured) if structured else ""
    content, structured = redact(paths, *(body.encode() for body in bodies))
    return json.loads(content), json.loads(structured or "null")


def redacted(document, path="$..email"):
    [part], structured = redacted_result(data_result(document), path)
    assert json.loads(part["text"]) == structured
    return structured


def leaks(answer):
    shown = json.dumps(answer)
    return any(spelling in shown for spelling in SPELLINGS)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('{"email":"x","score":NaN}', '{"email":"[redacted]","score":NaN}'),
        ('{"email":"x"}\n{"id":1.10}\n', '{"email":"[redacted]"}\n{"id":1.10}'),
        ('{"email":"x","na', HIDDEN),
        ('\ufeff{"\\u0065mail":"x"}', '{"email":"[redacted]"}'),
        ('{"a":{"email":"x"},"a":1}', '{"a":1}'),
        ("id,email\n1,x", HIDDEN),
        ("User(id=1, email='x')", HIDDEN),
        ("<user><email>x</email></user>", HIDDEN),
        ("INSERT INTO users (id, email) VALUES (1, 'x')", HIDDEN),
        ("   id email\n0   1   x@y", HIDDEN),
        ("WHERE email == 'x'", HIDDEN),
        ("Contact (email): x@y", HIDDEN),
        ("0    x\nName: email, dtype: str", HIDDEN),
        ("id, email, city\n1, x, Lyon", HIDDEN),
        ("data:text/csv;base64,aWQsZW1haWwKMSx4", HIDDEN),
        ("H4sIAAAAAAAAA6tWSs1NzMxRslKqUKoFAA==", HIDDEN),
    ],
)
def test_a_string_that_holds_the_name_is_redacted_or_withheld(body, expected):
    assert redacted({"body": body, "id": 1}) == {"body": expected, "id": 1}


@pytest.mark.parametrize(
    "ordinary",
    [
        "Please send an email to the team.",
        "Reach us by phone, email, or post.\nWe answer, as a rule, within a day.",
        "Email, phone and post all work.\nThank you.",
        'Press the "email" button, then wait.',
        "Ways to get in touch:\n- email\n- phone\n- post",
        "Please send an email\nwhen you are done",
        "[1] See [email](https://example.test/email) for more",
        "Enter your email:",
        "def send(name, email):\n    return post(name, email)",
        "def send(email: str, urgent: bool)",
        "if email == other:\n    pass",
        "use crate::email::send;",
        "feat(email): add a retry",
        "Fix email\nCloses #12",
        "work_email_verified: true",
        '{"id": 1, "cut": "sho',
        "id,city\n1,Lyon",
        "email",
        "100% of C:\\new &amp; 3f2a9c0d5e6b47a8b1c2d3e4f5a6b7c8",
        ["email", "urgent"],
        {"type": "email", "status": "sent"},
        {"columns": [{"name": "email", "type": "text"}]},
        {"columns": ["channel", "sent"], "rows": [["email", 10], ["sms", 5]]},
        {"labels": ["email", "bug"], "assignees": ["ann", "bo"]},
    ],
    ids=str,
)
def test_what_only_mentions_the_name_is_kept(ordinary):
    assert redacted({"note": ordinary}) == {"note": ordinary}


def test_a_string_off_the_path_is_kept():
    document = {"users": "email: x", "support": "email: help@example.test"}

    assert redacted(document, "$.users[*].email") == document | {"users": HIDDEN}


@pytest.mark.parametrize("path", ["$..email", "$.rows[*].email", "$.rows.email", "$[*].email"])
def test_a_column_is_redacted_and_the_others_are_kept(path):
    table = {"columns": ["id", "email", "city"], "rows": [[1, "x", "Lyon"], [2, "y", "Oslo"]]}

    rows = [[1, HIDDEN, "Lyon"], [2, HIDDEN, "Oslo"]]
    assert redacted(table, path) == table | {"rows": rows}


@pytest.mark.parametrize("shape", ["described fields", "header far down", "records with a schema"])
def test_a_path_without_descent_finds_the_column(shape):
    header, rows = ["id", "email"], [[1, SECRET]]
    with_schema = {"schema": {"fields": described(header)}, "data": records(header, rows)}

    table = TABLES[shape](header, rows) if shape in TABLES else with_schema

    assert not leaks(redacted({"users": table}, "$.users[*].email"))


def test_a_row_that_looks_like_a_header_hides_no_less():
    sheet = [["name", "email", "channel"], *[["Al"]] * 6, ["Bo", SECRET, "email"], ["Cy", SECRET]]

    assert not leaks(redacted({"values": sheet}))


def test_each_of_several_tables_has_its_own_columns():
    def tables(email):
        first = {"columns": ["email"], "rows": [[email]]}
        return {"sets": [first, {"columns": ["id"], "rows": [[1]]}]}

    assert redacted(tables("x")) == tables(HIDDEN)


@pytest.mark.parametrize("shape", TABLES)
def test_every_shape_of_table_hides_the_column_in_every_encoding(shape):
    table = TABLES[shape](["id", "email", "city"], [[1, SECRET, "Lyon"], [2, SECRET, "Oslo"]])

    for name, encode in {"none": lambda value: value, **ENCODINGS}.items():
        document = {"found": encode(table), "count": 2}
        assert leaks(document), name
        assert not leaks(redacted(document)), name
        assert redacted(document)["count"] == 2


@pytest.mark.parametrize(
    "shape",
    [
        *("schema apart", "wrapped cells", "rows by key", "header row", "named pairs"),
        *("rows of cells", "header far down", "numbered rows", "lettered columns"),
        *("addressed cells", "described pairs"),
    ],
)
def test_the_rest_of_a_table_is_kept(shape):
    rows = [[number, SECRET, "Lyon"] for number in range(5)]

    shown = json.dumps(redacted({"found": TABLES[shape](["id", "email", "city"], rows)}))

    assert (shown.count(HIDDEN), shown.count("Lyon")) == (5, 5)


@pytest.mark.parametrize("path", ["$.customers.email", "$..customers.email"])
def test_a_name_applies_to_each_item_of_a_list(path):
    def customers(email):
        return {"customers": [{"email": email}, [{"email": email}]], "email": "kept"}

    assert redacted(customers("x"), path) == customers(HIDDEN)


@pytest.mark.parametrize("count", [1, 3])
async def test_a_list_sent_as_one_part_for_each_item_is_redacted(gateway, count):
    server = MCPServer("people", log_level=None)

    @server.tool()
    def listed():
        return [{"id": number, "email": SECRET} for number in range(count)]

    with serve_sdk(server) as running:
        gateway.add(running, toolPolicies={"listed": {"redact": ["$[*].email"]}})
        async with official_client(gateway.endpoint(), gateway.token) as client:
            result = await client.call_tool("up__listed", {})

    items = [json.loads(part.text) for part in result.content]
    assert items == [{"id": number, "email": HIDDEN} for number in range(count)]


@pytest.mark.parametrize("path", ["$.users", "$.users[*]", "$.users[*].email", "$.users[*].*"])
def test_a_value_selected_in_the_structure_is_hidden_in_parts_of_another_shape(path):
    users = [{"email": f"{SECRET}-{number}"} for number in range(2)]
    table = {"columns": ["email"], "rows": [[users[0]["email"]]]}
    content = parts(*users, table, {"cut": json.dumps(users)[:-2]})

    result = {"content": content, "structuredContent": {"users": users}}

    assert not leaks(redacted_result(result, path))


def test_null_holds_nothing_to_withhold():
    result = text_result("null", structuredContent={"result": None})

    assert redacted_result(result, "$..email") == (result["content"], {"result": None})


def test_a_planted_value_never_survives_redaction():
    withheld = 0
    for seed in range(3000):
        result, recipe = planted(Random(seed), SECRET)
        try:
            assert not leaks(redacted_result(result, *EVERYWHERE)), (seed, recipe)
        except NotRedactable:
            withheld += 1
    assert withheld < 750


def test_a_planted_value_never_reaches_the_agent_the_cache_or_a_handle(server, gateway, upstream):
    def plant(request):
        seed = request.arguments["seed"]
        result, _ = planted(Random(seed), SECRET)
        if seed % 10 == 0:  # large enough for a worker process
            result["content"] += parts({"padding": "lorem ipsum " * 4000})
        return result

    upstream.add_tool("plant", plant)
    policy = {"redact": EVERYWHERE, "cache": {"ttlSeconds": 60}}
    gateway.add(upstream, toolPolicies={"plant": policy})
    agent, hits, handles = gateway.agent(), 0, 0

    for seed in range(10_000, 10_120):
        fresh, cached = (agent.call("up__plant", seed=seed) for _ in range(2))
        stub = agent.call("run_tool_as_handle", name="up__plant", toolArgs={"seed": seed})
        answers = [fresh, cached, stub]
        hits += "cache" in meta(cached, "invocation")
        if not stub.get("isError"):
            handles += 1
            answers.append(agent.call("page_results", handle=meta(stub, "handle")["handle"]))
        assert not leaks(answers), (seed, planted(Random(seed), SECRET)[1])

    stored = b"".join(path.read_bytes() for path in server.data_dir.glob("store.sqlite3*"))
    assert min(hits, handles) > 60 and HIDDEN.encode() in stored
    assert not any(spelling.encode() in stored for spelling in SPELLINGS)
