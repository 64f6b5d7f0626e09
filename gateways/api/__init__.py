"""The REST API's base classes, and its routes for Gateways, keys, people and audit."""
