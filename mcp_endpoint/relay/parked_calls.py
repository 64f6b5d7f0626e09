"""Relays a legacy Upstream's questions to a modern client, which takes them only as results.

The call stays parked in its worker while the client gets `input_required`. The client's retry
may reach any worker, which hands the answers over and waits for the call's next round.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateways.core.concurrency import spawn
from gateways.core.errors import MAY_HAVE_RUN, ToolFailure
from gateways.core.json_text import raw
from mcp_endpoint.relay.bus import LAYER_SECONDS, bus
from mcp_endpoint.relay.notifications import PROGRESS, client_wants
from mcp_endpoint.wire.responses import encode
from upstreams.kinds import Call
from upstreams.protocol.results import INPUT_REQUIRED, ToolResult
from upstreams.relay import (
    ANSWER_SECONDS,
    ClientFeatures,
    Outcome,
    Params,
    Relay,
    ResultSharing,
    Unanswered,
)

MAX_PARKED = 32  # of one caller in one worker
HEARTBEAT_SECONDS = 2

Notify = Callable[[str, Params], Awaitable[None]]

RETRIES = "retries"
GONE = f"The call that asked no longer waits for these answers.{MAY_HAVE_RUN}"

_parked: dict[str, "ParkableCall"] = {}  # by address


class Retry(Struct):
    """To the worker that holds the call. Without `responses`, the client has left."""

    address: str
    worker: str
    topic: str
    responses: dict[str, Raw] | None = None


class ParkedCallReport(Struct):
    """From the worker that holds the call. An empty one says that it is still running."""

    notice: tuple[str, Params] | None = None
    result: tuple[dict[str, Raw], dict[str, Raw]] | None = None
    failure: dict[str, Any] | None = None
    gone: bool = False


class ParkableCall(Relay):
    def __init__(self, call: Call, peer: ClientFeatures, sharing: ResultSharing) -> None:
        super().__init__(peer, sharing)
        self.address = ""  # once it is parked
        self.caller_id = call.caller.id
        self._unanswered: dict[str, tuple[Raw, asyncio.Future[Raw]]] = {}
        self._notify: Notify | None = None  # during a round
        self._changed = asyncio.Event()
        self._expiry: asyncio.TimerHandle | None = None
        self._serving: asyncio.Task[None] | None = None
        call.relay = self
        call.on_progress = call.on_progress and partial(self.notify, PROGRESS)

    async def begin(self, work: Coroutine[Any, Any, ToolResult], notify: Notify) -> ToolResult:
        self._task = spawn(self._run(work))
        return await self._next_round(notify)

    async def _run(self, work: Coroutine[Any, Any, ToolResult]) -> ToolResult | Exception:
        try:
            return await work
        except Exception as error:
            return error  # raised by the round that finds it, if any does
        finally:
            self._changed.set()

    async def notify(self, method: str, params: Params) -> None:
        if self._notify:
            if client_wants(self.peer, method, params):
                self.sharing.stop()
            await self._notify(method, params)

    async def _ask(self, method: str, params: Params) -> Outcome:
        await bus.ready()
        if self._task.done() and self.address not in _parked:
            raise Unanswered("The call is over.")
        self._park()
        key, answer = secrets.token_hex(4), asyncio.get_running_loop().create_future()
        self._unanswered[key] = raw({"method": method, "params": params}), answer
        self._changed.set()
        try:
            return {"result": await answer}
        finally:
            self._unanswered.pop(key, None)

    def _park(self) -> None:
        if self.address:
            return
        if sum(other.caller_id == self.caller_id for other in _parked.values()) >= MAX_PARKED:
            raise Unanswered(f"The client has {MAX_PARKED} calls that wait for its answers.")
        self.address = f"{bus.worker} {secrets.token_hex(8)}"
        _parked[self.address] = self

    async def _next_round(self, notify: Notify) -> ToolResult:
        """Wait for the call's end or its next questions."""
        self._notify = notify
        if self._expiry:
            self._expiry.cancel()
        try:
            while not (self._task.done() or self._unanswered):
                self._changed.clear()
                await self._changed.wait()
        except asyncio.CancelledError:
            self._end()
            raise
        finally:
            self._notify = None
        if self._task.done():
            self._end()
            if isinstance(outcome := self._task.result(), Exception):
                raise outcome
            return outcome
        self._expiry = asyncio.get_running_loop().call_later(ANSWER_SECONDS, self._end)
        questions = {key: question for key, (question, _) in self._unanswered.items()}
        return ToolResult({"resultType": INPUT_REQUIRED, "inputRequests": raw(questions)})

    def _end(self) -> None:
        self._task.cancel()
        _parked.pop(self.address, None)
        for _, answer in self._unanswered.values():
            if not answer.done():
                answer.set_exception(Unanswered("The client has left."))

    def accept_retry(self, retry: Retry) -> bool:
        """Pass the answers to the call. False if another retry is being served."""
        if retry.responses is None:
            if self._serving and self._serving.get_name() == retry.topic:
                self._serving.cancel()
            return True
        if self._serving and not self._serving.done():
            return False
        for key in retry.responses.keys() & self._unanswered.keys():
            if not (answer := self._unanswered.pop(key)[1]).done():
                answer.set_result(retry.responses[key])
        self._serving = spawn(self._serve(retry))
        self._serving.set_name(retry.topic)
        return True

    async def _serve(self, retry: Retry) -> None:
        async def report(**members: Any) -> None:
            await bus.send(retry.worker, retry.topic, encode(members))

        async def send_heartbeats() -> None:
            while True:
                await asyncio.sleep(HEARTBEAT_SECONDS)
                await report()

        heartbeat = spawn(send_heartbeats())
        try:
            result = await self._next_round(lambda *notice: report(notice=notice))
            last: dict[str, Any] = {"result": (result.members, result.meta)}
        except ToolFailure as failure:
            last = {"failure": failure.as_arguments()}
        finally:
            heartbeat.cancel()
        self._serving = None  # the next retry may come as soon as this is sent
        await report(**last)


def handle_retry(body: bytes) -> None:
    retry = msgspec.json.decode(body, type=Retry)
    if not ((call := _parked.get(retry.address)) and call.accept_retry(retry)):
        spawn(bus.send(retry.worker, retry.topic, encode({"gone": True})))


async def resume(address: str, responses: dict[str, Raw], notify: Notify) -> ToolResult:
    """Send the answers to a parked call and await its next result. It is never restarted."""
    await bus.ready()
    holder, topic = address.partition(" ")[0], f"round {secrets.token_hex(8)}"
    with bus.inbox(topic) as reports:
        try:
            retry = Retry(address, bus.worker, topic, responses)
            await bus.send_for_client(holder, RETRIES, encode(retry))
            while not (report := await next_report(reports)).gone:
                if report.failure:
                    raise ToolFailure(**report.failure)
                if report.result:
                    return ToolResult(*report.result)
                if report.notice:
                    await notify(*report.notice)
        except asyncio.CancelledError:
            spawn(bus.send(holder, RETRIES, encode(Retry(address, bus.worker, topic))))
            raise
    raise ToolFailure("connection_lost", GONE, completion="unknown")


async def next_report(reports: asyncio.Queue[bytes]) -> ParkedCallReport:
    try:
        async with asyncio.timeout(HEARTBEAT_SECONDS + LAYER_SECONDS):
            return msgspec.json.decode(await reports.get(), type=ParkedCallReport)
    except TimeoutError:
        return ParkedCallReport(gone=True)  # its worker has stopped
