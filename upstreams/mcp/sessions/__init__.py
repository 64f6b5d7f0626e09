"""Sessions with MCP servers: the handshake, the pool and which worker holds each."""
