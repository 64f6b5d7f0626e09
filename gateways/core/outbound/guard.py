"""Which addresses the gateway may connect to on a tenant's behalf."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Protocol

from django.conf import settings

Address = IPv4Address | IPv6Address

# Cloud metadata services outside the link-local ranges: AWS and Google over IPv6, Alibaba,
# Oracle and Azure.
METADATA = frozenset(
    map(
        ip_address,
        ["fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "192.0.0.192", "168.63.129.16"],
    )
)
EMBEDS_IPV4 = [ip_network("64:ff9b::/96"), ip_network("::ffff:0:0/96")]


class OutboundTenant(Protocol):
    """What outbound code needs to know of the tenant that a connection is made for."""

    @property
    def name(self) -> str: ...

    @property
    def is_operators(self) -> bool:
        """Whether it is the operator's own tenant, which may reach private addresses."""


class AddressRefused(OSError):
    pass


def literal_address(host: str) -> Address | None:
    try:
        return ip_address(host.partition("%")[0])
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = literal_address(host)
    return address.is_loopback if address else host == "localhost"


def check_address(text: str, tenant: OutboundTenant) -> None:
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address):
        if any(address in network for network in EMBEDS_IPV4):
            address = IPv4Address(address.packed[-4:])
        else:
            address = address.sixtofour or address
    if address.is_link_local or address.is_multicast or address in METADATA:
        raise AddressRefused("link-local, multicast and cloud metadata addresses are refused")
    is_public = address.is_global and not address.is_reserved
    allowed = any(address in network for network in settings.OUTBOUND_ALLOW)
    if not (is_public or allowed or tenant.is_operators):
        raise AddressRefused(
            "private addresses are refused unless CONTEXTGW_OUTBOUND_ALLOW covers them"
        )


def checked_addresses(host: str, tenant: OutboundTenant) -> list[str]:
    """Resolve a host, for a program that must then connect only to the returned addresses.

    Raises AddressRefused if any is refused, and socket.gaierror if there is none.
    """
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    for address in addresses:
        check_address(address, tenant)
    return addresses


def check_host(host: str, tenant: OutboundTenant) -> None:
    """Refuse a host by what it resolves to now. One that does not resolve here passes."""
    try:
        checked_addresses(host, tenant)
    except (socket.gaierror, UnicodeError):
        return
