"""Plumbing that knows no model: errors, JSON, concurrency, encryption and stores."""
