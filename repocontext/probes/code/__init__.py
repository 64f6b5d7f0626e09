"""Probes that scan source code: native modules and shell usage."""
