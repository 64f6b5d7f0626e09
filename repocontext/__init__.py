"""Gather facts about git repositories, and serve them as the Upstream kind REPO_CONTEXT."""
