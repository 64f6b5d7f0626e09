"""The migrations of repos, credentials, gathers and traces."""
