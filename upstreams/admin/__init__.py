from upstreams.admin import lists, reviews, settings, tools  # noqa: F401
