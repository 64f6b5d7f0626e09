"""Outbound HTTP: the address guard, the client, proxies and TLS."""
