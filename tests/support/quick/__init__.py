"""Test-only ways to make a server start sooner and wait less."""
