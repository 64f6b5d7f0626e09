"""The migrations of Upstreams and their catalogs."""
