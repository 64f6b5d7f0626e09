"""People who sign in through the identity provider: their groups, grants and blocks."""
