"""Credentials, TLS and OAuth, for any kind that speaks HTTP."""
