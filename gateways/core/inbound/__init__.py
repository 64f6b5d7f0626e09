"""Inbound HTTP: ASGI helpers, and limits on the memory that clients hold."""
