"""Every write to tenants, Gateways, keys, people and console users, one function each."""
