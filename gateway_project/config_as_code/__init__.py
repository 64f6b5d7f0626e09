"""Configuration as code: a tenant's records as one YAML file."""
