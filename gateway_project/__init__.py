"""The Django project: settings, URLs, the ASGI front, start-up and the commands."""
