from gateways.admin import audit, gateways, grants, keys, people, tenants, tokens, users  # noqa: F401
