"""A held result always fits the output schema that its client was shown."""

import pytest
from jsonschema import Draft202012Validator

from tests.support.clients.agent import meta
from tests.support.servers.upstream import data_result

TREE = {
    "type": "object",
    "properties": {"name": {"$ref": "#/$defs/name"}, "kids": {"items": {"$ref": "#"}}},
    "required": ["name"],
    "additionalProperties": False,
    "$defs": {"name": {"type": "string"}},
}
SCHEMAS = {"tree": TREE, "list": {"type": "array", "items": {"type": "string"}}}
SMALL = {"tree": {"name": "a", "kids": [{"name": "b"}]}, "list": ["a"]}
LARGE = {"tree": {"name": "a", "kids": [{"name": "b"}] * 5000}, "list": ["abcdefgh"] * 5000}


@pytest.fixture(scope="module", params=[False, True], ids=["as-listed", "widened"])
def gateway(request, admin, start_module_upstream):
    upstream = start_module_upstream()
    for name, schema in (SCHEMAS | {"never": TREE}).items():
        upstream.add_tool(name, lambda call: data_result(call.arguments["v"]), outputSchema=schema)
    gateway = admin.create_gateway(widenOutputSchemas=request.param)
    gateway.add(upstream, toolPolicies={"never": {"compression": {"capture": "NEVER"}}})
    return gateway


@pytest.mark.parametrize("version", ["2026-07-28", "2025-11-25"])
@pytest.mark.parametrize("tool", SCHEMAS)
def test_small_and_held_results_fit_the_listed_schema(gateway, tool, version):
    agent = gateway.agent(version)
    schema = Draft202012Validator(agent.tools()[f"up__{tool}"]["outputSchema"])

    small, large = (agent.call(f"up__{tool}", v=values[tool]) for values in (SMALL, LARGE))

    schema.validate(small["structuredContent"])
    schema.validate(large["structuredContent"])
    assert meta(large, "handle")["items"] == 5000
    assert ("handle" in large["structuredContent"]) == gateway["widenOutputSchemas"]
    stub = {"handle": "h", "variant": "text", "expiresAt": ""}
    assert not schema.is_valid({"name": "a", "kids": [stub]})


def test_a_tool_that_is_never_held_keeps_its_schema(gateway):
    assert gateway.agent().tools()["up__never"]["outputSchema"] == TREE
