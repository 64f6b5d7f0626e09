"""The REST API of Upstreams, tool policies and catalog reviews."""
