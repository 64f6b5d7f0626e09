"""The migrations of OAuth connections to Upstreams."""
