"""A Surface's data model: its entities, their validation, and reading records by them."""
