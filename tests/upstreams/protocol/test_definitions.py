import json

import mcp_types
import pytest
from jsonschema import Draft202012Validator
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from gateways.core.json_text import raw
from mcp_endpoint.wire.older_versions import legacy_output_schema
from tests.support.data import TOOL_SEARCH
from upstreams.protocol import versions
from upstreams.protocol.tool_definitions import partition_tools

REAL_TOOLS = TOOL_SEARCH / "tools.json"


def test_our_protocol_constants_are_the_sdks():
    assert versions.MODERN in MODERN_PROTOCOL_VERSIONS
    assert set(versions.LEGACY) <= set(HANDSHAKE_PROTOCOL_VERSIONS)
    assert versions.PROTOCOL_VERSION == mcp_types.PROTOCOL_VERSION_META_KEY
    assert versions.CLIENT_CAPABILITIES == mcp_types.CLIENT_CAPABILITIES_META_KEY
    assert versions.HEADER_MISMATCH == mcp_types.jsonrpc.HEADER_MISMATCH
    assert versions.UNSUPPORTED_VERSION == mcp_types.jsonrpc.UNSUPPORTED_PROTOCOL_VERSION


@pytest.mark.skipif(not REAL_TOOLS.exists(), reason="the LiveMCPBench tools are not at hand")
def test_real_servers_tools_are_published():
    tools = json.loads(REAL_TOOLS.read_text())

    published, withheld = partition_tools(
        [raw(tool | {"name": f"{tool['server']}/{tool['name']}"}) for tool in tools]
    )

    assert (len(published), withheld) == (len(tools), [])


def test_a_wrapped_output_schema_accepts_exactly_what_the_original_did():
    tree = {
        "type": "array",
        "items": {"anyOf": [{"$ref": "#"}, {"$ref": "#/$defs/leaf"}]},
        "$defs": {"leaf": {"type": "integer"}},
    }
    wrapped = Draft202012Validator(legacy_output_schema(raw(tree)))

    for value, valid in [([1, [2, []]], True), ([1, ["2"]], False), ([{"result": []}], False)]:
        assert wrapped.is_valid({"result": value}) is valid
