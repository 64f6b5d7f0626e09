"""The Upstream kind MCP: a client of MCP servers."""
