"""Runs a call under its caller's account, and asks for one where the client can open a link."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from msgspec import Raw

from gateways.core.errors import RecordsUnavailable
from gateways.core.json_text import member, raw
from gateways.freshness import lease
from gateways.models import random_hex
from upstreams.auth.oauth.account_settings import connect_url
from upstreams.auth.oauth.accounts import AuthorizationRequired, connection_ids
from upstreams.auth.oauth.tokens import credentials_failure
from upstreams.kinds import Call
from upstreams.protocol.results import INPUT_REQUIRED, ToolResult
from upstreams.protocol.versions import NAME_PARAMETERS
from upstreams.relay import Params, Relay, Unanswered

Send = Callable[[Call, str], Awaitable[ToolResult]]

ELICIT = "elicitation/create"
# A modern client repeats the call with this state, followed by the connection that failed.
STATE = "contextgw connect "
# Under the minute after which many clients give up on a request.
WAIT_SECONDS = 50
POLL_SECONDS = 0.25


async def call_as_caller(call: Call, send: Send) -> ToolResult:
    try:
        return await send_or_ask(call, send)
    except AuthorizationRequired:
        raise AuthorizationRequired(call.upstream, call.caller.id) from None
    except RecordsUnavailable as error:
        raise credentials_failure("gateway_unavailable", error.detail) from None


async def send_or_ask(call: Call, send: Send) -> ToolResult:
    relay, state = call.relay, member(call.inputs, "requestState", str, "")
    if state.startswith(STATE):
        answer = member(member(call.inputs, "inputResponses", Params), "connect", Params)
        call.inputs = None
        return await send(call, await wait_for_connection(call, answer, state.removeprefix(STATE)))
    connection_id = await connection_of(call)
    with contextlib.suppress(AuthorizationRequired):
        if connection_id:
            return await send(call, connection_id)
    call.sent = False
    if not (relay and "elicitation.url" in relay.peer.capabilities):
        raise AuthorizationRequired(call.upstream)
    if relay.peer.session:
        return await send(call, await elicit_during_call(call, relay, connection_id))
    if call.method not in NAME_PARAMETERS:
        raise AuthorizationRequired(call.upstream)
    questions = {"connect": {"method": ELICIT, "params": elicitation_params(call)}}
    members = {"inputRequests": raw(questions), "requestState": raw(STATE + connection_id)}
    return ToolResult({"resultType": INPUT_REQUIRED, **members})


async def connection_of(call: Call) -> str:
    return await connection_ids.get((call.upstream.id, call.caller.id)) or ""


def elicitation_params(call: Call) -> dict[str, Raw]:
    return {
        "mode": raw("url"),
        "message": raw(f"Connect your {call.upstream.name} account to use this tool."),
        "url": raw(connect_url(call.upstream.id, call.caller.id)),
    }


async def elicit_during_call(call: Call, relay: Relay, failed_connection_id: str) -> str:
    elicitation_id = {"elicitationId": raw(random_hex())}
    try:
        with relay.timeout_paused():
            outcome = await relay.ask(ELICIT, elicitation_params(call) | elicitation_id)
    except Unanswered:
        outcome = {}
    connection_id = await wait_for_connection(
        call, member(outcome, "result", Params), failed_connection_id
    )
    await relay.notify("notifications/elicitation/complete", elicitation_id)
    return connection_id


async def wait_for_connection(call: Call, answer: Params | None, failed_connection_id: str) -> str:
    """Accepting means only that the user opens the link, so wait for them to finish there."""
    accepted = member(answer, "action", str) == "accept"
    deadline = time.monotonic() + (WAIT_SECONDS if accepted else 0)
    with call.relay.timeout_paused() if call.relay else contextlib.nullcontext():
        while True:
            await lease.confirm(time.monotonic())
            if (connection_id := await connection_of(call)) not in ("", failed_connection_id):
                return connection_id
            if time.monotonic() >= deadline:
                raise AuthorizationRequired(call.upstream)
            await asyncio.sleep(POLL_SECONDS)
