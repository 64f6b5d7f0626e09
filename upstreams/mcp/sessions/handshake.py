"""Opens a session, and finds out which protocol era the Upstream speaks."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Raw

from gateways.core.errors import printable
from gateways.core.json_text import member
from upstreams.mcp.sessions.session import Session
from upstreams.mcp.transports.base import HttpError, Link, StreamEnded, Transport
from upstreams.mcp.transports.failures import ErrorResponse, rpc_error
from upstreams.protocol import versions
from upstreams.protocol.capabilities import Capabilities, as_json
from upstreams.protocol.messages import InvalidMessage, encode

# Servers still name 2024-11-05, which predates Streamable HTTP but has the same tools.
USABLE_LEGACY = (*versions.LEGACY, "2024-11-05")

Result = dict[str, Raw]


@dataclass
class Handshake:
    transport: Transport
    capabilities: Capabilities
    open_link: Callable[[], Awaitable[Link]]
    send_request: Callable[[Session, str, dict[str, Any]], Awaitable[Result]]

    async def run(self) -> Session:
        link = await self.open_link()
        if not self.transport.may_be_modern:
            return await self._initialize(link)
        try:
            return await self._discover(link) or await self._initialize(link)
        except StreamEnded:
            # Some legacy servers exit when the first request is not `initialize`.
            return await self._initialize(await self.open_link())
        except ErrorResponse as answer:
            # A server that was slow to start took the probe, and is modern from then on.
            slow = answer.error.code in (versions.UNSUPPORTED_VERSION, versions.METHOD_NOT_FOUND)
            if slow and (session := await self._discover(link)):
                return session
            raise

    async def _discover(self, link: Link) -> Session | None:
        """None if the Upstream is of the legacy era. An outage decides nothing, and raises."""
        session = Session(link, modern=True)
        link.set_protocol_version(versions.MODERN)
        try:
            async with asyncio.timeout(link.probe_seconds) as timeout:
                result = await self.send_request(session, "server/discover", {})
        except TimeoutError:
            if timeout.expired():
                return None
            raise
        except (HttpError, ErrorResponse, InvalidMessage) as fault:
            if isinstance(fault, HttpError) and fault.status in (401, 403, 429, 502, 503, 504):
                raise
            error = rpc_error(fault)
            if error and error.code in (versions.HEADER_MISMATCH, versions.MISSING_CAPABILITY):
                return session
            return None
        if versions.MODERN not in member(result, "supportedVersions", list[str], []):
            return None
        meta = member(result, "_meta", dict[str, Raw])
        session.server = describe_server(
            result, member(meta, versions.SERVER_INFO, dict), versions.MODERN
        )
        return session

    async def _initialize(self, link: Link) -> Session:
        session = Session(link, modern=False)
        link.set_protocol_version(None)
        offer = {
            "protocolVersion": versions.NEWEST_LEGACY,
            "capabilities": as_json(self.capabilities),
            "clientInfo": versions.IMPLEMENTATION,
        }
        result = await self.send_request(session, "initialize", offer)
        version = member(result, "protocolVersion", str)
        if version not in USABLE_LEGACY:
            raise InvalidMessage("It speaks no protocol version that the gateway knows.")
        link.set_protocol_version(version)
        session.server = describe_server(result, member(result, "serverInfo", dict), version)
        if link.session_id:
            session.server["issuesSessionIds"] = True
        await link.send(encode(method="notifications/initialized"))
        return session


def describe_server(result: Result, info: dict[str, Any] | None, version: str) -> dict[str, Any]:
    named = {key: (info or {}).get(key) for key in ("name", "version")}
    capabilities = member(result, "capabilities", dict, {})
    announces = any(
        isinstance(options, dict) and options.get("listChanged") is True
        for options in capabilities.values()
    )
    return {
        **{key: printable(text) for key, text in named.items() if isinstance(text, str)},
        "protocolVersion": version,
        "capabilities": sorted(map(printable, capabilities)),
        **({"announcesChanges": True} if announces else {}),
    }
