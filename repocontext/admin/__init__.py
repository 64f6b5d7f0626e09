from repocontext.admin import context, credentials, repos  # noqa: F401
