"""Serve an MCP request: the ASGI consumer, the methods and the event streams."""
