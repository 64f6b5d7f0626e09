"""The client of the identity provider: its tokens, their claims and their refresh."""
