from gateways.admin import audit, gateways, grants, keys, people, tenants, users  # noqa: F401
