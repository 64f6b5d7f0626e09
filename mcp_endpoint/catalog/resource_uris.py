"""Which Upstream a resource URI belongs to.

A URI stays as its Upstream wrote it wherever that is unambiguous, since URIs also appear in text
that the gateway cannot rewrite. Otherwise it becomes `contextgw://<namespace>/<URI>`. The older
Upstream keeps a contested URI, so that adding an Upstream changes none that is listed.
"""

from bisect import bisect_left
from collections.abc import Iterable

SCHEME = "contextgw://"


def fixed_part(template: str) -> str:
    return template.partition("{")[0]


def any_starts_with(ordered: list[str], prefix: str) -> bool:
    index = bisect_left(ordered, prefix)
    return index < len(ordered) and ordered[index].startswith(prefix)


class ResourceUris:
    def __init__(self) -> None:
        self._namespaces: list[str] = []
        self._uris: dict[str, str] = {}
        self._prefixes: dict[str, str] = {}  # a template claims all that starts as it does
        self._lengths: set[int] = set()

    def add(self, namespace: str, uris: Iterable[str], templates: Iterable[str]) -> None:
        """Add the Upstreams oldest first."""
        taken = sorted([*self._uris, *self._prefixes])
        free_uris = [uri for uri in uris if not self._owner(uri)]
        free_prefixes = [
            prefix
            for prefix in map(fixed_part, templates)
            if ":" in prefix and not self._owner(prefix) and not any_starts_with(taken, prefix)
        ]
        self._namespaces.append(namespace)
        self._uris |= dict.fromkeys(free_uris, namespace)
        self._prefixes |= dict.fromkeys(free_prefixes, namespace)
        self._lengths |= set(map(len, free_prefixes))

    def _owner(self, uri: str) -> str | None:
        return self._uris.get(uri) or self._prefix_owner(uri)

    def _prefix_owner(self, uri: str) -> str | None:
        return next(filter(None, (self._prefixes.get(uri[:end]) for end in self._lengths)), None)

    def resolve(self, uri: str) -> tuple[str, str] | None:
        """The namespace of the Upstream to ask, and the URI as it knows it."""
        if uri.startswith(SCHEME):
            namespace, _, original = uri.removeprefix(SCHEME).partition("/")
            if namespace in self._namespaces:
                return namespace, original
        if len(self._namespaces) == 1:
            return self._namespaces[0], uri
        owner = self._owner(uri)
        return (owner, uri) if owner else None

    def exposed(self, namespace: str, uri: str) -> str:
        return uri if self.resolve(uri) == (namespace, uri) else f"{SCHEME}{namespace}/{uri}"

    def exposed_template(self, namespace: str, template: str) -> str:
        claimed = self._prefix_owner(fixed_part(template)) == namespace
        if claimed or len(self._namespaces) == 1:
            return self.exposed(namespace, template)
        return f"{SCHEME}{namespace}/{template}"

    def exposed_link(self, namespace: str, uri: str) -> str:
        """A web address that no Upstream serves is for the client to fetch."""
        if uri.startswith(("https://", "http://")) and self.resolve(uri) is None:
            return uri
        return self.exposed(namespace, uri)
