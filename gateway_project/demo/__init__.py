"""The sample Gateway, MCP server, records and repo of `serve --demo`."""
