"""The REST API of repos, gathers, traces and credentials, and the push webhook."""
