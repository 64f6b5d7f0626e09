"""Import an MCP client's configuration file as a Gateway."""
