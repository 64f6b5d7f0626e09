"""The console pages of a Surface: its form, its data model and its indexing."""

from upstreams.surfaces.admin import entities, indexing, surface  # noqa: F401
