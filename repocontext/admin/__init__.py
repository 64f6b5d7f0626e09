"""The console pages of repos and their credentials."""

from repocontext.admin import context, credentials, repos  # noqa: F401
