"""The company proxy, from the usual environment variables."""

from ipaddress import ip_network
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL

from gateways.core.outbound.guard import Address, is_loopback, literal_address


def proxy_for(url: URL) -> URL | None:
    proxies = getproxies_environment()
    proxy, host = proxies.get(url.scheme), url.raw_host or ""
    if not proxy or is_loopback(host) or proxy_bypass_environment(f"{host}:{url.port}", proxies):
        return None
    address = literal_address(host)
    if address and any(in_range(address, entry) for entry in proxies.get("no", "").split(",")):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def in_range(address: Address, entry: str) -> bool:
    try:
        return address in ip_network(entry.strip(), strict=False)
    except ValueError:
        return False
