"""MCP's versions, messages, definitions and results, for the server and the client."""
