"""The migrations of the call log."""
