"""The migrations of tenants, Gateways, keys and the audit trail."""
