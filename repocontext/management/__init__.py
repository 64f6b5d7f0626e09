"""The repo commands, and the report that `gather` prints."""
