"""Signing in through the company's identity provider (IdP), for browsers and MCP clients."""
