"""Generate a Surface's tools, and plan and execute their calls."""
