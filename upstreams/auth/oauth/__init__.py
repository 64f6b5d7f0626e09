"""OAuth towards Upstreams: one identity for all callers, or an account for each."""
