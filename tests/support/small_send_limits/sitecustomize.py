"""Put this folder on a server's PYTHONPATH, and its limits on unread responses are soon reached."""

from gateways import unsent

unsent.STALL_SECONDS = 3
unsent.CONGESTED_BYTES = 30 * 2**20
unsent.CONGESTED_STALL_SECONDS = 0.5
