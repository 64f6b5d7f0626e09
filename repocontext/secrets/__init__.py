"""The rules that find and redact secrets in a repository's text."""
