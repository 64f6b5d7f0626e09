"""Routes an Upstream's own requests and notifications to the right caller's client.

A message is relayed only if it came on one call's own stream, or on a session where only one
caller has calls. Any other request is refused at once, so that the Upstream waits for nobody.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from gateways.core.concurrency import spawn
from gateways.core.json_text import member
from upstreams.kinds import Call, Progress
from upstreams.mcp.transports.base import Link
from upstreams.protocol import versions
from upstreams.protocol.capabilities import NONE, Capabilities, needed_for
from upstreams.protocol.messages import Message, encode
from upstreams.relay import Outcome, Relay, Unanswered

CALLER_NOTIFICATIONS = ("notifications/message", "notifications/elicitation/complete")
LIST_CHANGED = {f"notifications/{name}/list_changed" for name in ("tools", "prompts", "resources")}
ALL_CALLERS = "*"
WITHOUT_ROOTS = frozenset(["elicitation.form", "elicitation.url", "sampling"])
# A server may ignore a cancellation, so an abandoned call counts as running for this long.
ABANDONED_SECONDS = 60


class SessionOwner(NamedTuple):
    """Identifies a session: its caller and account, and the capabilities that it declares."""

    caller_id: str | None = None  # None for the gateway's own, in which no call may leave state
    capabilities: Capabilities = NONE
    client: str = ""
    account: str = ""  # the connection whose tokens it uses, where each caller has their own
    is_key: bool = False

    @property
    def is_private(self) -> bool:
        return self.caller_id not in (None, ALL_CALLERS)


GATEWAY = SessionOwner()


class MessageRouter:
    def __init__(self, on_list_changed: Callable[[], None], *, is_private: bool) -> None:
        self.on_list_changed = on_list_changed
        self.on_updated: Callable[[str], None] | None = None
        self._is_private = is_private
        # Of the calls that have joined: their relays, oldest first, and their number by caller.
        self._relays: list[Relay] = []
        self._running: Counter[str] = Counter()
        self._abandoned_at: dict[str, float] = {}
        # On a private session, the last relay of a client that has a standing stream.
        self._latest: Relay | None = None
        self._was_asked = False
        self._open_requests: dict[int | str, tuple[Relay, asyncio.Task[None]]] = {}

    def join(self, call: Call) -> None:
        self._running[call.caller.id] += 1
        if relay := call.relay:
            self._relays.append(relay)
            self._latest = relay if self._is_private and relay.peer.session else None
            if self._was_asked:
                relay.sharing.note_question()  # the Upstream may remember an earlier answer

    def leave(self, call: Call) -> None:
        self._running[call.caller.id] -= 1
        if not self._running[call.caller.id]:
            del self._running[call.caller.id]
        if call.relay:
            self._relays.remove(call.relay)

    def record_abandoned(self, call: Call) -> None:
        self._abandoned_at[call.caller.id] = time.monotonic()

    def _relays_if_single_caller(self) -> list[Relay]:
        """Empty if the Upstream may be working for more than one caller."""
        since = time.monotonic() - ABANDONED_SECONDS
        self._abandoned_at = {one: at for one, at in self._abandoned_at.items() if at > since}
        return self._relays[:] if len({*self._running, *self._abandoned_at}) == 1 else []

    async def dispatch(self, link: Link, message: Message, relay: Relay | None = None) -> None:
        """`relay` is that of the call on whose own stream the message came."""
        method, params = message.method, message.params or {}
        if message.id is not None:
            relays = [relay] if relay else self._relays_if_single_caller()
            await self._route_request(link, message, relays)
        elif method in CALLER_NOTIFICATIONS:
            if relay := relay or next(reversed(self._relays_if_single_caller()), self._latest):
                await relay.notify(method, params)
        elif method in LIST_CHANGED:
            self.on_list_changed()
        elif method == "notifications/resources/updated":
            if self.on_updated and (uri := member(params, "uri", str)):
                self.on_updated(uri)
        elif method == "notifications/cancelled" and (
            asked := self._open_requests.get(member(params, "requestId", int | str))
        ):
            asked[1].cancel()

    async def _route_request(self, link: Link, request: Message, calls: list[Relay]) -> None:
        assert request.id is not None
        needed = needed_for(request.method, request.params)
        # Any of one caller's calls will do, best one that is not already waiting for the user.
        relay = min(reversed(calls), key=lambda call: call.open_questions, default=None)
        self._was_asked |= needed is not None
        if request.method == "ping":
            await link.send_best_effort(encode(id=request.id, result={}))
        elif relay and needed in relay.peer.capabilities and request.id not in self._open_requests:
            waiting = ExitStack()
            for call in calls:
                call.sharing.note_question()
                waiting.enter_context(call.timeout_paused())
            waiting.callback(self._open_requests.pop, request.id)
            task = spawn(relay_request(link, request, relay))
            task.add_done_callback(lambda _: waiting.close())
            self._open_requests[request.id] = relay, task
        else:
            refusal = error_outcome(versions.METHOD_NOT_FOUND, "No client can be asked this now.")
            await link.send_best_effort(encode(id=request.id, **refusal))

    def withdraw(self, link: Link, relay: Relay) -> None:
        """Cancel the open server requests of a call that was cancelled."""
        for request_id, (asked, task) in self._open_requests.items():
            if asked is relay:
                task.cancel()
                refusal = error_outcome(versions.INTERNAL_ERROR, "The client has left.")
                spawn(link.send_best_effort(encode(id=request_id, **refusal)))


async def relay_request(link: Link, request: Message, relay: Relay) -> None:
    try:
        outcome = await relay.ask(request.method or "", request.params or {})
    except Unanswered as why:
        outcome = error_outcome(versions.INTERNAL_ERROR, str(why))
    await link.send_best_effort(encode(id=request.id, **outcome))


def error_outcome(code: int, message: str) -> Outcome:
    return {"error": {"code": code, "message": message}}


@dataclass(slots=True)
class RequestListener:
    """Handles what an Upstream sends on a request's stream before the answer."""

    router: MessageRouter
    link: Link
    request_id: int
    on_progress: Progress | None
    relay: Relay | None
    progress: float = -math.inf

    async def __call__(self, message: Message) -> None:
        if message.method != "notifications/progress":
            await self.router.dispatch(self.link, message, self.relay)
        elif self.on_progress:
            token = member(message.params, "progressToken", int)
            progress = member(message.params, "progress", float, -math.inf)
            if token == self.request_id and progress > self.progress:
                self.progress = progress
                await self.on_progress(message.params or {})
