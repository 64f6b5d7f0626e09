"""The MCP client's transports: Streamable HTTP, the older SSE and stdio."""
