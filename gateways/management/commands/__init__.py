"""One module for each command about tenants, tokens, secrets or the schema."""
