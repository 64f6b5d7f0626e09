"""The token sources of a worker. All sessions of one identity share theirs."""

import asyncio
from collections.abc import Hashable
from weakref import WeakValueDictionary

from upstreams.auth.methods import CLIENT_CREDENTIALS, USER, method_of
from upstreams.auth.oauth.accounts import AccountTokens
from upstreams.auth.oauth.provider import Provider
from upstreams.auth.oauth.tokens import ClientCredentials, TokenSource
from upstreams.models import Upstream

_sources: WeakValueDictionary[Hashable, TokenSource] = WeakValueDictionary()


def token_source(upstream: Upstream, connection_id: str) -> TokenSource | None:
    """None if the Upstream does not use OAuth. Raises ToolFailure."""
    source: TokenSource
    if (options := method_of(upstream, USER)) is not None:
        source = AccountTokens(Provider(upstream, options), upstream, connection_id)
    elif options := method_of(upstream, CLIENT_CREDENTIALS):
        source = ClientCredentials(Provider(upstream, options))
    else:
        return None
    identity = upstream.id, repr(upstream.settings), upstream.sealed_secrets, connection_id
    # A discovery runs on an event loop of its own.
    return _sources.setdefault((asyncio.get_running_loop(), identity), source)
