"""The call pipeline, a module for each of its stages, and the built-in tools."""
