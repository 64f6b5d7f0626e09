"""Faults, load, fuzzing and limits against whole deployments. See docs/reliability.md."""
