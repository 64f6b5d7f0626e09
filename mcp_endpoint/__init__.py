"""The MCP endpoint that agents talk to."""
