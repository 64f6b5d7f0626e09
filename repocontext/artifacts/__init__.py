"""A gather's outputs in the object store, and reading them back."""
