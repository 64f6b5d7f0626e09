"""Serves other workers on the sessions that this one holds, and hands those over when it stops."""

import asyncio
import contextlib
import itertools
import time

import msgspec

from gateways.access import Caller, key_callers
from gateways.core.concurrency import spawn
from gateways.core.errors import RecordsUnavailable, ToolFailure
from gateways.freshness import lease
from gateways.people.permissions import Permissions
from mcp_endpoint.catalog.snapshot import current_upstreams
from mcp_endpoint.relay import holder_messages as messages
from mcp_endpoint.relay.bus import EVERYONE, bus
from mcp_endpoint.relay.forwarding import call_with_timeout
from mcp_endpoint.relay.holder_client import subscribe_on_holder
from mcp_endpoint.relay.notifications import PROGRESS, notify_session_stream
from mcp_endpoint.relay.pipes import Pipe, PipeBroken
from mcp_endpoint.wire.responses import encode
from upstreams.kinds import KINDS, Call, Subscription
from upstreams.models import Upstream
from upstreams.relay import ClientFeatures, Outcome, Params, Relay, ResultSharing, Unanswered

HANDOVER = "handover"
# As long as the server waits for its own requests, counted from the same moment.
DRAIN_SECONDS = 30
MAX_UNSENT_UPDATES = 1000
# The worker that took the request has authorized it.
NO_PERMISSIONS = Permissions({}, frozenset(), frozenset())


class PipeRelay(Relay):
    """Relays to the worker that has the client. `pipe` is None once the call is over."""

    def __init__(self, pipe: Pipe, peer: ClientFeatures) -> None:
        super().__init__(peer, ResultSharing())
        self.pipe: Pipe | None = pipe
        self._answers: dict[int, asyncio.Future[messages.Answer]] = {}
        self._numbers = itertools.count()

    async def notify(self, method: str, params: Params) -> None:
        if self.pipe:
            await try_send(self.pipe, messages.Notice(method, params))
        else:
            await notify_session_stream(self.peer, method, params)

    async def _ask(self, method: str, params: Params) -> Outcome:
        if (pipe := self.pipe) is None:
            raise Unanswered("The call is over.")
        number = next(self._numbers)
        waiting = self._answers[number] = asyncio.get_running_loop().create_future()
        try:
            await try_send(pipe, messages.Question(number, method, params))
            answer = await waiting
        except asyncio.CancelledError:
            spawn(try_send(pipe, messages.Withdrawal(number)))
            raise
        finally:
            del self._answers[number]
        if answer.outcome is None:
            raise Unanswered(answer.unanswered)
        return dict(answer.outcome)

    def deliver_answer(self, answer: messages.Answer) -> None:
        if (waiting := self._answers.get(answer.number)) and not waiting.done():
            waiting.set_result(answer)

    def close(self) -> None:
        self.pipe = None
        for number in self._answers:
            self.deliver_answer(messages.Answer(number, unanswered="The call is over."))


class Holder:
    def __init__(self) -> None:
        self._calls: set[asyncio.Task[None]] = set()
        self._is_stopping = False
        self._deadline = 0.0

    def accept(self, invitation: bytes) -> None:
        spawn(self._serve(invitation))

    def adopt_sessions(self, handover: bytes) -> None:
        if not self._is_stopping:
            spawn(adopt(handover))

    def begin_draining(self) -> None:
        self._deadline = time.monotonic() + DRAIN_SECONDS

    async def stop(self) -> None:
        if self._calls:
            await asyncio.wait(self._calls, timeout=max(0, self._deadline - time.monotonic()))
        self._is_stopping = True
        if handover := [
            (upstream.gateway_id, upstream.id, session)
            for kind in KINDS.values()
            for upstream, session in await kind.release_sessions()
        ]:
            await bus.send(EVERYONE, HANDOVER, encode(handover))

    async def _serve(self, invitation: bytes) -> None:
        own_end = msgspec.json.decode(invitation, type=tuple[str, str, str])
        with contextlib.suppress(PipeBroken), Pipe(*own_end) as pipe:
            await messages.send(pipe, messages.Hello(self._is_stopping))
            job = await messages.receive(pipe)
            if isinstance(job, messages.CallJob):
                await self._serve_call(pipe, job)
            elif isinstance(job, messages.SubscriptionJob):
                await serve_subscription(pipe, job)

    async def _serve_call(self, pipe: Pipe, job: messages.CallJob) -> None:
        """Until the other worker closes the pipe, which cancels a call that is still running."""
        relay = job.peer and PipeRelay(pipe, job.peer)
        running = spawn(self._run(pipe, job, relay))
        self._calls.add(running)
        running.add_done_callback(self._calls.discard)
        try:
            while isinstance(answer := await messages.receive(pipe), messages.Answer) and relay:
                relay.deliver_answer(answer)
        finally:
            running.cancel()

    async def _run(self, pipe: Pipe, job: messages.CallJob, relay: PipeRelay | None) -> None:
        call, done = None, messages.Done()
        try:
            upstream, caller = await resolve_parties(job.parties)
            call = Call(upstream, job.name, job.arguments, caller, job.meta, method=job.method)
            call.relay, call.inputs = relay, job.inputs
            if job.wants_progress:
                call.on_progress = lambda params: try_send(pipe, messages.Notice(PROGRESS, params))
            result = await call_with_timeout(call)
            done.result = result.members, result.meta
        except ToolFailure as failure:
            done.failure = failure.as_arguments()
        except Exception:
            pipe.close()  # or the other worker would wait for ever
            raise
        finally:
            if relay:
                relay.close()
        if call:
            done.sent, done.opened_session = call.sent, call.opened_session
        done.was_asked = bool(relay and relay.sharing.answered)
        await try_send(pipe, done)


async def try_send(pipe: Pipe, message: messages.Message) -> None:
    """Ignore a broken pipe: its reader will notice."""
    with contextlib.suppress(PipeBroken):
        await messages.send(pipe, message)


async def find_upstream(gateway_id: str, upstream_id: str) -> Upstream | None:
    await lease.confirm(time.monotonic())
    return next((one for one in await current_upstreams(gateway_id) if one.id == upstream_id), None)


async def resolve_parties(parties: messages.Parties) -> tuple[Upstream, Caller]:
    """Raises ToolFailure."""
    credential_id = parties.credential_id
    caller: Caller | None = Caller(parties.caller_id, credential_id, None, None, NO_PERMISSIONS)
    try:
        upstream = await find_upstream(parties.gateway_id, parties.upstream_id)
        if parties.is_key:
            caller = await key_callers.get(credential_id)
    except RecordsUnavailable as error:
        raise ToolFailure("gateway_unavailable", error.detail) from None
    if upstream is None or caller is None:
        raise ToolFailure("upstream_unavailable", "The Upstream or the key has just been removed.")
    return upstream, caller


async def serve_subscription(pipe: Pipe, job: messages.SubscriptionJob) -> None:
    unsent: asyncio.Queue[str] = asyncio.Queue(MAX_UNSENT_UPDATES)

    def on_updated(uri: str) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            unsent.put_nowait(uri)

    async def report(subscription: Subscription) -> None:
        await subscription.tried.wait()
        await try_send(pipe, messages.Update())
        while True:
            await try_send(pipe, messages.Update(await unsent.get()))

    with contextlib.suppress(ToolFailure), contextlib.ExitStack() as cleanup:
        upstream, caller = await resolve_parties(job.parties)
        wanted = Subscription(upstream, job.uris, on_updated, caller, job.peer, account=job.account)
        wanted.forward = subscribe_on_holder
        cleanup.callback(KINDS[upstream.kind].subscribe(wanted))
        cleanup.callback(spawn(report(wanted)).cancel)
        await pipe.receive()


async def adopt(handover: bytes) -> None:
    """Take over a stopping worker's sessions. Every worker tries, and one wins each."""

    async def adopt_one(gateway_id: str, upstream_id: str, session: msgspec.Raw) -> None:
        with contextlib.suppress(ToolFailure, RecordsUnavailable):
            if upstream := await find_upstream(gateway_id, upstream_id):
                await KINDS[upstream.kind].adopt_session(upstream, session)

    sessions = msgspec.json.decode(handover, type=list[tuple[str, str, msgspec.Raw]])
    await asyncio.gather(*itertools.starmap(adopt_one, sessions))
