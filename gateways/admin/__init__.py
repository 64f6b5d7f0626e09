"""The console pages of tenants, Gateways, keys, people, users and the audit trail."""

from gateways.admin import audit, gateways, grants, keys, people, tenants, tokens, users  # noqa: F401
