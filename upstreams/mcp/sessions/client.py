"""An MCP client for one Upstream, in whichever protocol era that Upstream speaks."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from django.conf import settings
from msgspec import Raw

from gateways.core.concurrency import SingleFlight
from gateways.core.errors import ToolFailure
from gateways.core.json_text import member, raw
from upstreams.kinds import Call, Progress
from upstreams.mcp.sessions.directory import FRESH_SECONDS, DirectoryEntry, SavedSession
from upstreams.mcp.sessions.handshake import Handshake, Result
from upstreams.mcp.sessions.server_messages import (
    GATEWAY,
    MessageRouter,
    RequestListener,
    SessionOwner,
)
from upstreams.mcp.sessions.session import Session
from upstreams.mcp.transports.base import (
    BEST_EFFORT_SECONDS,
    Link,
    Listener,
    RejectedUnread,
    SessionMaybeLost,
    UnconfirmedRejection,
)
from upstreams.mcp.transports.factory import transport_for
from upstreams.mcp.transports.failures import REQUEST_ERRORS, ErrorResponse, failure_for, rpc_error
from upstreams.mcp.transports.flow_control import CircuitBreaker
from upstreams.models import Upstream
from upstreams.protocol import versions
from upstreams.protocol.capabilities import NONE, Capabilities, as_json, is_wanted
from upstreams.protocol.messages import Message, encode
from upstreams.relay import Relay

HANDSHAKE_TIMEOUT_SECONDS = 20
REQUIREMENT_MEMBERS = {
    versions.MISSING_CAPABILITY: "requiredCapabilities",
    versions.URL_ELICITATION_REQUIRED: "elicitations",
}

# Clients share connections, and a stray reply on one must answer nobody else's request.
# Workers share sessions, so each starts at a random id.
_request_ids = itertools.count(1 + secrets.randbelow(2**30))


class SessionIdIssued(Exception):
    """Nothing was sent: the Upstream keeps sessions, and this one is not the caller's."""


@lru_cache(maxsize=256)
def modern_meta(capabilities: Capabilities) -> dict[str, Raw]:
    return {
        versions.PROTOCOL_VERSION: raw(versions.MODERN),
        versions.CLIENT_INFO: raw(versions.IMPLEMENTATION),
        versions.CLIENT_CAPABILITIES: as_json(capabilities),
    }


class Client:
    def __init__(
        self,
        upstream: Upstream,
        owner: SessionOwner = GATEWAY,
        on_list_changed: Callable[[], None] = lambda: None,
    ) -> None:
        self.router = MessageRouter(on_list_changed, is_private=owner.is_private)
        self._capabilities = owner.capabilities
        self._is_private = owner.is_private
        self._keeps_state = owner.caller_id is not None
        self._transport = transport_for(upstream, owner.account)
        # Whether the router can know of every call on the session, from any worker.
        self._tracks_calls = self._is_private or (
            self._keeps_state and not self._transport.resumable
        )
        self.entry: DirectoryEntry | None = None
        if self._keeps_state and settings.REDIS_URL:
            self.entry = DirectoryEntry(upstream, owner, resumable=self._transport.resumable)
        self._handshakes: SingleFlight[None, Session] = SingleFlight()
        self._breaker = CircuitBreaker(self._transport.slow_failure_seconds)
        self.start_seconds = self._transport.start_seconds
        self._link: Link | None = None
        self.session: Session | None = None

    async def request(
        self, method: str, params: dict[str, Any], call: Call | None = None
    ) -> Result:
        """Raises ToolFailure, and for a call also HeldElsewhere and SessionIdIssued.

        A request is repeated only if the Upstream rejected it unread.
        """
        tracked = call if self._tracks_calls else None
        if call and self.entry:
            # A server request may come on the session's own stream, which only the holder reads.
            await self.entry.locate(needs_holder=bool(tracked and tracked.relay))
        if tracked:
            self.router.join(tracked)
        try:
            session = await self.connect()
            try:
                return await self._send_request(session, method, params, call)
            except RejectedUnread:
                if call:
                    call.sent = False
            session = await self.connect()
            return await self._send_request(session, method, params, call)
        except REQUEST_ERRORS as fault:
            if isinstance(fault, SessionMaybeLost) and self.entry and session.saved:
                await self.entry.discard(session.saved)
                await asyncio.sleep(FRESH_SECONDS)  # after which no worker relies on it
            sent = call is not None and call.sent
            failure = failure_for(fault, sent=sent, quote=self._transport.quote)
            raise with_requirements(failure, fault) from None
        finally:
            if tracked:
                self.router.leave(tracked)

    async def _confirm_rejection(self, rejection: UnconfirmedRejection, session: Session) -> None:
        """Raise SessionMaybeLost, unless a ping, which runs no tool, is rejected likewise."""
        params = {"_meta": modern_meta(self._capabilities)} if session.modern else {}
        ping = encode(id=next(_request_ids), method="ping", params=params)
        with contextlib.suppress(*REQUEST_ERRORS, ToolFailure):
            try:
                await asyncio.wait_for(session.link.send(ping), BEST_EFFORT_SECONDS)
            except RejectedUnread as again:
                if again.status == rejection.status:
                    return
        raise SessionMaybeLost(rejection.status, rejection.text, rejection.message)

    async def listen(
        self, session: Session, notifications: dict[str, Any], listener: Listener
    ) -> None:
        """Hold a modern `subscriptions/listen` stream until it ends."""
        request_id = next(_request_ids)
        params = {"notifications": notifications, "_meta": modern_meta(self._capabilities)}
        try:
            await session.link.request(request_id, "subscriptions/listen", params, listener)
        except asyncio.CancelledError:
            session.link.cancel(request_id)
            raise

    async def connect(self) -> Session:
        """The live session, opened if there is none. Raises ToolFailure."""
        session, entry = self.session, self.entry
        if not session or session.link.ended or (entry and entry.state != session.saved):
            self._breaker.check()
            session = await self._handshakes.run(None, self._connect_through_breaker)
        if self._keeps_state and session.link.session_id and self._is_holder:
            session.keep_listening()
        return session

    @property
    def _is_holder(self) -> bool:
        return self.entry is None or self.entry.is_held_here

    async def _connect_through_breaker(self) -> Session:
        started = time.monotonic()
        try:
            session = await self._handshake()
        except REQUEST_ERRORS as fault:
            failure = failure_for(fault, sent=False, quote=self._transport.quote)
            self._breaker.record_failure(failure, since=started)
            raise failure from None
        self._breaker.reset()
        return session

    async def _handshake(self) -> Session:
        if self.session:
            self.session.stop_listening()
        try:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_SECONDS + self.start_seconds):
                self.session = await self._resume() or await self._start_session()
        except BaseException:
            await self._close_link()
            raise
        return self.session

    async def _resume(self) -> Session | None:
        """Resume the session saved in the directory, unless this worker knows that it is lost."""
        if not (entry := self.entry):
            return None
        if self.session and self.session.saved and self.session.link.ended:
            await entry.discard(self.session.saved)
        return await self._open_saved(entry)

    async def _open_saved(self, entry: DirectoryEntry) -> Session | None:
        state = entry.state
        if not (saved := await entry.saved_session()):
            return None
        link = await self._open()
        link.set_protocol_version(
            versions.MODERN if saved.modern else saved.server["protocolVersion"]
        )
        link.resume(saved.session_id)
        return Session(link, saved.modern, saved.server, saved=state)

    async def _start_session(self) -> Session:
        handshake = Handshake(self._transport, self._capabilities, self._open, self._send_request)
        session = await handshake.run()
        session.is_new = self._keeps_state
        if self.entry and self.entry.resumable:
            saved = SavedSession(session.link.session_id, session.modern, session.server)
            session.saved = await self.entry.save(saved)
            if session.saved != self.entry.state:  # another worker was quicker
                await session.link.close()
                return await self._resume() or await self._start_session()
        return session

    async def _open(self) -> Link:
        async def dispatch(message: Message) -> None:
            if self._link:
                await self.router.dispatch(self._link, message)

        self._link = await self._transport.open(dispatch)
        return self._link

    async def _send_request(
        self, session: Session, method: str, params: dict[str, Any], call: Call | None = None
    ) -> Result:
        relay = call.relay if call else None
        if call and session.link.session_id and not self._keeps_state:
            raise SessionIdIssued
        if call and session.is_new:
            call.opened_session, session.is_new = True, False
        if relay and not session.modern:
            await self._sync_session_settings(session, relay)
        request_id = next(_request_ids)
        meta: dict[str, Any] = call.meta if call else {}
        if call and call.on_progress:
            meta = meta | {"progressToken": request_id}
        if session.modern:
            meta = meta | modern_meta(relay.peer.capabilities if relay else NONE)
            if relay and relay.peer.log_level:
                meta[versions.LOG_LEVEL] = relay.peer.log_level
            if call and call.inputs:
                params = params | call.inputs
        params = params | {"_meta": meta} if meta else params
        on_progress = progress_callback(call) if call and call.on_progress else None
        listener = RequestListener(self.router, session.link, request_id, on_progress, relay)
        try:
            answer = await session.link.request(request_id, method, params, listener, call)
        except (RejectedUnread, SessionMaybeLost) as rejection:
            try:
                if call and isinstance(rejection, UnconfirmedRejection):
                    await self._confirm_rejection(rejection, session)
            finally:
                if session is self.session:  # and not one whose handshake is still trying eras
                    session.link.ended = True
            raise
        except asyncio.CancelledError:
            if call and call.sent:
                session.link.cancel(request_id)
                if self._tracks_calls:
                    self.router.record_abandoned(call)
            if relay:
                self.router.withdraw(session.link, relay)
            raise
        if answer.error:
            raise ErrorResponse(answer.error)
        return answer.result or {}

    async def _sync_session_settings(self, session: Session, relay: Relay) -> None:
        """Send a legacy session the caller's log level and roots, if they have changed."""
        if self._is_private and self._is_holder:
            await session.listen()
        peer = relay.peer
        if peer.log_level and not is_wanted(peer.log_level, session.log_level):
            if "logging" in session.server["capabilities"]:
                with contextlib.suppress(ErrorResponse):
                    await self._send_request(session, "logging/setLevel", {"level": peer.log_level})
            session.log_level = peer.log_level
        if peer.roots_revision != session.roots_revision and "roots" in self._capabilities:
            session.roots_revision = peer.roots_revision
            await session.link.send_best_effort(encode(method="notifications/roots/list_changed"))

    async def _close_link(self) -> None:
        if self.session:
            self.session.stop_listening()
        link, self._link = self._link, None
        if link:
            await link.close()

    async def close(self, *, end_session: bool = True) -> None:
        """A resumable session stays open if `end_session` is false or other workers use it."""
        if entry := self.entry:
            entry.is_retired = True
            if not await entry.release(end_session=end_session) and entry.resumable:
                self._link = None
            elif entry.state != (self.session.saved if self.session else ""):
                await self._open_saved(entry)  # to end it: this worker only forwarded its calls
        await self._close_link()
        await self._transport.close()


def progress_callback(call: Call) -> Progress | None:
    """For a tool with redaction rules, report only the numbers: a message may quote its data."""
    report = call.on_progress
    if not (report and call.method == "tools/call" and call.name in call.upstream.redacted_tools):
        return report
    numbers = ("progress", "total")
    return lambda params: report(
        {name: params[name] for name in numbers if member(params, name, float) is not None}
    )


def with_requirements(failure: ToolFailure, fault: Exception) -> ToolFailure:
    """Keep the part of an error that says what the client must do first."""
    error = rpc_error(fault)
    if error and (name := REQUIREMENT_MEMBERS.get(error.code)) and isinstance(error.data, dict):
        failure.details[name] = error.data.get(name)
    return failure
