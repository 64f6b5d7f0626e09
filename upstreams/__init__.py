"""Upstreams: the model, the interface of a kind, catalogs and tool policies."""
