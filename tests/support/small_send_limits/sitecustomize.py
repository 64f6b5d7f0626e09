"""Put this folder on a server's PYTHONPATH, and its limits on unread responses are soon reached."""

from gateways import unsent

unsent.STALL_SECONDS = 3
unsent.MAX_CALLER_BYTES = 30 * 2**20
