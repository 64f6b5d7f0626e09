"""A Gateway's prompts and resources as agents see them, compiled once from the catalogs."""

from collections.abc import Iterable

import msgspec
from msgspec import Raw

from gateways.core.json_text import raw
from gateways.models import Gateway
from mcp_endpoint.catalog.resource_uris import ResourceUris
from upstreams.models import Catalog, Upstream
from upstreams.naming import exposed_names
from upstreams.protocol.prompts_and_resources import (
    LISTINGS,
    PROMPTS,
    RESOURCES,
    TEMPLATES,
    Item,
    Listing,
)

Offered = dict[str, list[Item]]


class Offerings:
    def __init__(self, offered: list[tuple[Upstream, Offered]], name_limit: int) -> None:
        self.resource_uris = ResourceUris()
        # By exposed name: the namespace, and the Upstream's own name.
        self.prompts: dict[str, tuple[str, str]] = {}
        # By list and namespace: the entries, encoded and joined by commas.
        self._entries: dict[tuple[str, str], bytes] = {}
        for upstream, lists in offered:
            if upstream.offers("resources"):
                self.resource_uris.add(
                    upstream.namespace, keys(lists, RESOURCES), keys(lists, TEMPLATES)
                )
        for upstream, lists in offered:
            self._expose(upstream.namespace, lists, name_limit)

    def _expose(self, namespace: str, lists: Offered, name_limit: int) -> None:
        names = exposed_names(namespace, keys(lists, PROMPTS), name_limit)
        self.prompts |= {exposed: (namespace, own) for own, exposed in names.items()}
        renamers = {
            PROMPTS: lambda _, name: names[name],
            RESOURCES: self.resource_uris.exposed,
            TEMPLATES: self.resource_uris.exposed_template,
        }
        for listing in LISTINGS:
            rename, key = renamers[listing], listing.key
            items = [
                one | {key: rename(namespace, one[key])} for one in lists.get(listing.name, [])
            ]
            self._entries[listing.name, namespace] = bytes(raw(items))[1:-1]

    def listing(self, listing: Listing, namespaces: Iterable[str]) -> Raw:
        entries = (self._entries.get((listing.name, namespace)) for namespace in namespaces)
        return Raw(b"[%s]" % b",".join(filter(None, entries)))


def keys(lists: Offered, listing: Listing) -> list[str]:
    return [item[listing.key] for item in lists.get(listing.name, [])]


def compile_offerings(gateway: Gateway, upstreams: list[Upstream]) -> Offerings:
    catalogs = Catalog.objects.filter(upstream__gateway=gateway, upstream__enabled=True)
    stored = dict(catalogs.values_list("pk", "offerings"))
    oldest_first = sorted(upstreams, key=lambda upstream: (upstream.created_at, upstream.pk))
    offered = [(one, msgspec.json.decode(stored.get(one.pk, "{}"))) for one in oldest_first]
    return Offerings(offered, gateway.max_tool_name_length)
