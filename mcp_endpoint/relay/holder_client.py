"""Sends a call or a subscription to the worker that holds its session with the Upstream."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator

from gateways.core.concurrency import spawn
from gateways.core.errors import MAY_HAVE_RUN, ToolFailure
from mcp_endpoint.relay import holder_messages as messages
from mcp_endpoint.relay.bus import bus
from mcp_endpoint.relay.notifications import PROGRESS
from mcp_endpoint.relay.pipes import Pipe, PipeBroken
from mcp_endpoint.wire.responses import encode
from upstreams.kinds import Call, HeldElsewhere, Subscription, holder_unreachable
from upstreams.protocol.results import ToolResult
from upstreams.relay import Relay, Unanswered

# A holder that answers none of these attempts counts as dead.
CONNECT_SECONDS = (0.5, 1.5, 3)


@contextlib.asynccontextmanager
async def pipe_to(held: HeldElsewhere) -> AsyncIterator[Pipe | None]:
    """None if the holder is gone, and has been replaced. Raises ToolFailure.

    It waits for the holder's Hello, so that no call is sent to a dead worker and left in doubt.
    """
    await bus.ready()
    for seconds in CONNECT_SECONDS:
        inbox, outbox = (f"pipe {secrets.token_hex(8)}" for _ in range(2))
        with Pipe(held.worker, inbox, outbox) as pipe:
            other_end = encode([bus.worker, outbox, inbox])
            if not await bus.send(held.worker, messages.CONNECT, other_end):
                raise holder_unreachable()
            try:
                hello = await asyncio.wait_for(messages.receive(pipe), seconds)
            except (TimeoutError, PipeBroken):
                continue
            if hello == messages.Hello(is_stopping=True):
                break
            yield pipe
            return
    await held.take_over()
    yield None


async def call_on_holder(call: Call, held: HeldElsewhere) -> ToolResult | None:
    """None if the holder is gone and nothing was sent. Raises ToolFailure."""
    job = messages.CallJob(
        messages.Parties.of(call.upstream, call.caller),
        call.relay.peer if call.relay else None,
        call.method,
        call.name,
        call.arguments,
        call.meta,
        call.inputs,
        wants_progress=call.on_progress is not None,
    )
    async with pipe_to(held) as pipe:
        if pipe is None:
            return None
        call.sent = True
        try:
            await messages.send(pipe, job)
            done = await relay_until_done(pipe, call)
        except PipeBroken:
            message = f"The worker that ran the call was lost.{MAY_HAVE_RUN}"
            raise ToolFailure(
                "connection_lost", message, completion="unknown", stage="call"
            ) from None
    call.sent, call.opened_session = done.sent, call.opened_session or done.opened_session
    if done.was_asked and call.relay:
        call.relay.sharing.note_question()
    if done.result is None:
        raise ToolFailure(**done.failure or {})
    return ToolResult(*done.result)


async def relay_until_done(pipe: Pipe, call: Call) -> messages.Done:
    questions: dict[int, asyncio.Task[None]] = {}
    try:
        while True:
            match message := await messages.receive(pipe):
                case messages.Done():
                    return message
                case messages.Notice(method, params) if method == PROGRESS and call.on_progress:
                    await call.on_progress(params)
                case messages.Notice(method, params) if call.relay:
                    await call.relay.notify(method, params)
                case messages.Question(number) if call.relay:
                    questions[number] = spawn(answer_question(pipe, call.relay, message))
                case messages.Withdrawal(number):
                    questions[number].cancel()
    finally:
        for question in questions.values():
            question.cancel()


async def answer_question(pipe: Pipe, relay: Relay, question: messages.Question) -> None:
    try:
        with relay.timeout_paused():
            outcome = await relay.ask(question.method, question.params)
        reply = messages.Answer(question.number, outcome)
    except Unanswered as why:
        reply = messages.Answer(question.number, unanswered=str(why))
    with contextlib.suppress(PipeBroken):
        await messages.send(pipe, reply)


async def subscribe_on_holder(subscription: Subscription, held: HeldElsewhere) -> None:
    """Returns when the holder is lost. Raises ToolFailure."""
    assert subscription.caller
    parties = messages.Parties.of(subscription.upstream, subscription.caller)
    job = messages.SubscriptionJob(
        parties, subscription.peer, subscription.uris, subscription.account
    )
    async with pipe_to(held) as pipe:
        if pipe is None:
            return
        with contextlib.suppress(PipeBroken):
            await messages.send(pipe, job)
            while isinstance(update := await messages.receive(pipe), messages.Update):
                subscription.tried.set()
                if update.uri is not None:
                    subscription.on_updated(update.uri)
