"""Probes about container images: Dockerfiles, entrypoints, certificates and traces."""
