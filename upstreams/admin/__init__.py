"""The console pages of Upstreams, their tools and catalog reviews."""

from upstreams.admin import lists, reviews, settings, tools  # noqa: F401
