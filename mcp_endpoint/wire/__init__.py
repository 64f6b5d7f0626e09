"""Decode requests and encode responses, for every protocol version."""
