"""Tenants, Gateways, keys, people and grants, and the plumbing that every app shares."""

from importlib.metadata import version

VERSION = version("contextgw")
