"""Output schemas that admit a stub, for clients that check results against them."""

from upstreams.protocol.schemas import Schema, relocated

STUB_SCHEMA = {
    "type": "object",
    "description": "A handle to a large result",
    "properties": {"handle": {"type": "string"}},
    "required": ["handle", "variant", "expiresAt"],
}


def widened(schema: Schema) -> Schema:
    moved, root = relocated(schema, "/anyOf/0")
    # Legacy clients insist on this, but a modern tool's result may be any JSON.
    root_type = {"type": "object"} if schema.get("type") == "object" else {}
    return {**root, **root_type, "anyOf": [moved, STUB_SCHEMA]}
