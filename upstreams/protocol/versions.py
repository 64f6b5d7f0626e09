"""MCP's protocol versions and constants, for both sides of the gateway.

The SDK has these constants too, but importing it costs each worker about 30 MiB.
"""

from gateways import VERSION

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26")
SUPPORTED = (MODERN, *LEGACY)
NEWEST_LEGACY, OLDEST = LEGACY[0], LEGACY[-1]

IMPLEMENTATION = {"name": "contextgw", "title": "Context Gateway", "version": VERSION}

# `_meta` keys of the modern version. They are hop-by-hop, so they are never forwarded.
PROTOCOL_PREFIX = "io.modelcontextprotocol/"
PROTOCOL_VERSION = f"{PROTOCOL_PREFIX}protocolVersion"
CLIENT_CAPABILITIES = f"{PROTOCOL_PREFIX}clientCapabilities"
CLIENT_INFO = f"{PROTOCOL_PREFIX}clientInfo"
SERVER_INFO = f"{PROTOCOL_PREFIX}serverInfo"
LOG_LEVEL = f"{PROTOCOL_PREFIX}logLevel"
SUBSCRIPTION_ID = f"{PROTOCOL_PREFIX}subscriptionId"
GATEWAY_PREFIX = "com.redis.context-gateway/"
OWN_PREFIXES = (PROTOCOL_PREFIX, GATEWAY_PREFIX)

# The parameter that the `Mcp-Name` header repeats.
NAME_PARAMETERS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002  # legacy
URL_ELICITATION_REQUIRED = -32042  # legacy
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
