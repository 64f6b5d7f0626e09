"""Discover, compare, review and publish an Upstream's catalog."""
