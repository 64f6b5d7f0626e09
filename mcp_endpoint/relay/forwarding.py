"""Forwards a call to its Upstream, and relays the Upstream's questions to the client."""

import asyncio
import hashlib
from functools import partial
from typing import Any

from django.core import signing
from msgspec import Raw

from gateways.core.errors import MAY_HAVE_RUN, ToolFailure
from gateways.core.json_text import MAX_CANONICAL_BYTES, NULL, canonical, member, raw
from mcp_endpoint.relay import parked_calls
from mcp_endpoint.relay.deferred_timers import slow_requests
from mcp_endpoint.relay.holder_client import call_on_holder
from mcp_endpoint.relay.legacy_questions import RedactQuestion, StreamRelay
from mcp_endpoint.relay.notifications import PROGRESS, client_features_of, notify_client
from mcp_endpoint.request import Request
from mcp_endpoint.wire.requests import forwarded_meta, invalid_params, members_of
from mcp_endpoint.wire.responses import RpcFailure
from upstreams.kinds import KINDS, Call, HeldElsewhere, holder_unreachable
from upstreams.models import Upstream
from upstreams.protocol import versions
from upstreams.protocol.capabilities import as_object, needed_for
from upstreams.protocol.messages import Message
from upstreams.protocol.results import ToolResult
from upstreams.relay import ClientFeatures, Relay, ResultSharing, Unanswered

USUAL_META = {versions.PROTOCOL_VERSION, versions.CLIENT_CAPABILITIES, versions.CLIENT_INFO}
MAX_ROUNDS = 20
MAX_LOST_HOLDERS = 3
STATE_SECONDS = 3600
# The pause after an `input_required` result without questions, which means "poll again".
IDLE_ROUND_SECONDS = 0.25


def new_upstream_call(
    request: Request, upstream: Upstream, method: str, name: str, arguments: Raw
) -> Call:
    call = Call(upstream, name, arguments, request.caller, {})
    call.method = method
    if USUAL_META.issuperset(request.meta):
        return call
    call.meta = forwarded_meta(request.meta)
    if call.meta.pop("progressToken", NULL) != NULL:
        call.on_progress = partial(notify_client, request, None, PROGRESS)
    return call


def is_retry(request: Request) -> bool:
    return "inputResponses" in request.params or "requestState" in request.params


def resumes_parked_call(request: Request, call: Call) -> bool:
    return request.modern and is_retry(request) and bool(apply_retry(request, call))


async def forward(
    request: Request, call: Call, sharing: ResultSharing | None, redact: RedactQuestion | None
) -> ToolResult:
    """Raises ToolFailure. Only a modern client gets a result that is not final."""
    peer = await client_features_of(request)
    if peer and call.upstream.redacted_tools:
        # A log line may quote a result, and not every transport says which call it is about.
        peer = peer._replace(log_level=None)
    relay = None
    try:
        if request.modern and is_retry(request) and (parked := apply_retry(request, call)):
            call.sent = True
            responses = members_of(request.params.get("inputResponses"), "inputResponses")
            notify = partial(notify_client, request, peer)
            result = await parked_calls.resume(parked, responses, notify)
        elif peer and request.modern and may_ask_midway(call, peer):
            parkable = parked_calls.ParkableCall(call, peer, sharing or ResultSharing())
            notify = partial(notify_client, request, peer)
            result = await parkable.begin(call_with_timeout(call), notify)
            parked = parkable.address
        else:
            call.relay = relay = peer and StreamRelay(
                request, peer, sharing or ResultSharing(), redact
            )
            parked, result = "", await call_with_timeout(call)
        if result.is_final:
            return result
        if sharing:
            sharing.note_question()
        if not request.modern:
            return await run_input_rounds(call, result)
        check_questions(peer, result)
        return with_signed_state(request, call, result, parked)
    except ToolFailure as failure:
        if sharing and failure.details.keys() & {"requiredCapabilities", "elicitations"}:
            sharing.note_question()
        raise_protocol_error(request, failure)
        raise
    finally:
        if relay:
            relay.request = None


def may_ask_midway(call: Call, peer: ClientFeatures) -> bool:
    return bool(peer.capabilities) and KINDS[call.upstream.kind].asks_midway(call.upstream)


async def call_with_timeout(call: Call) -> ToolResult:
    """Run the call within its timeout, here or in the worker that holds its session."""
    seconds, relay = call.upstream.timeout_seconds, call.relay
    kind, loop = KINDS[call.upstream.kind], asyncio.get_running_loop()
    for lost_holders in range(MAX_LOST_HOLDERS + 1):
        try:
            async with asyncio.Timeout(loop.time() + seconds if relay else None) as timeout:
                if relay:  # it pauses the timeout while the client answers a question
                    relay.call_timeout = timeout, seconds
                    return await kind.call(call)
                start_timer = partial(timeout.reschedule, loop.time() + seconds)
                waiting = slow_requests.add(loop, start_timer)
                try:
                    return await kind.call(call)
                finally:
                    waiting.discard(start_timer)
        except TimeoutError:
            raise timed_out(call) from None
        except HeldElsewhere as elsewhere:
            held = elsewhere
        finally:
            if relay:
                relay.call_timeout = None
        if lost_holders < MAX_LOST_HOLDERS and (result := await call_on_holder(call, held)):
            return result
    raise holder_unreachable()


def timed_out(call: Call) -> ToolFailure:
    message = f"The Upstream did not answer within {call.upstream.timeout_seconds} s."
    if call.sent:
        return ToolFailure("timeout", message + MAY_HAVE_RUN, completion="unknown", stage="call")
    return ToolFailure("timeout", message, stage="connect")


def check_questions(peer: ClientFeatures | None, result: ToolResult) -> dict[str, Message]:
    """Return the questions of an `input_required` result. Raises if the client cannot answer."""
    questions: dict[str, Message] = member(result.members, "inputRequests", dict[str, Message], {})
    needed = {needed_for(one.method, one.params) or "" for one in questions.values()}
    if "" in needed or not (questions or member(result.members, "requestState", str)):
        message = "The Upstream wants further input of a kind that cannot be relayed."
        raise ToolFailure(
            "unsupported_upstream_result", message, completion="unknown", stage="result"
        )
    if missing := frozenset(needed - (peer.capabilities if peer else set())):
        names = ", ".join(sorted(missing))
        message = f"The Upstream needs a capability that this client has not declared: {names}."
        raise input_unavailable(message, requiredCapabilities=as_object(missing))
    return questions


def input_unavailable(message: str, **details: Any) -> ToolFailure:
    return ToolFailure("input_unavailable", message, completion="unknown", stage="call", **details)


async def run_input_rounds(call: Call, result: ToolResult) -> ToolResult:
    """Ask a legacy client the questions and retry the call, as a modern client does by itself."""
    for _ in range(MAX_ROUNDS):
        relay = call.relay
        questions = check_questions(relay.peer if relay else None, result)
        state = result.members.get("requestState", NULL)
        call.inputs = {} if state == NULL else {"requestState": state}
        if questions and relay:
            responses = {key: await response_to(relay, one) for key, one in questions.items()}
            call.inputs["inputResponses"] = raw(responses)
        else:
            await asyncio.sleep(IDLE_ROUND_SECONDS)
        if (result := await call_with_timeout(call)).is_final:
            return result
    raise input_unavailable(f"The Upstream still wants input after {MAX_ROUNDS} rounds.")


async def response_to(relay: Relay, question: Message) -> Any:
    try:
        outcome = await relay.ask(question.method or "", question.params or {})
    except Unanswered as why:
        raise input_unavailable(str(why)) from None
    if "result" not in outcome:
        raise input_unavailable(f"The client refused the Upstream's {question.method} request.")
    return outcome["result"]


def raise_protocol_error(request: Request, failure: ToolFailure) -> None:
    """Raise the two failures that the client must handle, not the model, as JSON-RPC errors."""
    if request.modern and (required := failure.details.get("requiredCapabilities")):
        code = versions.MISSING_CAPABILITY
        raise RpcFailure(code, failure.message, status=400, requiredCapabilities=required)
    can_open_urls = request.session and "elicitation.url" in request.session.capabilities
    if can_open_urls and (elicitations := failure.details.get("elicitations")):
        code = versions.URL_ELICITATION_REQUIRED
        raise RpcFailure(code, failure.message, elicitations=elicitations)


def state_signer(request: Request, call: Call) -> signing.TimestampSigner:
    """Binds `requestState` to the caller and the call. The Upstream cannot tell callers apart."""
    arguments = bytes(call.arguments)
    if len(arguments) <= MAX_CANONICAL_BYTES:
        arguments = canonical(arguments) or arguments
    subject = [request.caller.id, call.upstream.id, call.method, call.name]
    digest = hashlib.sha256(bytes(raw(subject)) + arguments).hexdigest()
    return signing.TimestampSigner(salt=f"mcp request state {digest}")


def with_signed_state(request: Request, call: Call, result: ToolResult, parked: str) -> ToolResult:
    state = member(result.members, "requestState", str)
    if parked or state is not None:
        signed = state_signer(request, call).sign_object([parked, state])
        result.members["requestState"] = raw(signed)
    return result


def apply_retry(request: Request, call: Call) -> str:
    """Give the call the retry's inputs. Returns the address of the parked call, if it is one."""
    if responses := members_of(request.params.get("inputResponses"), "inputResponses"):
        call.inputs = {"inputResponses": raw(responses)}
    if request.params.get("requestState", NULL) == NULL:
        return ""
    signed = member(request.params, "requestState", str, "")
    try:
        parked, state = state_signer(request, call).unsign_object(signed, max_age=STATE_SECONDS)
    except signing.BadSignature:
        message = "requestState has expired, or is not that of this caller and this request."
        raise invalid_params(message) from None
    if state is not None:
        call.inputs = {**(call.inputs or {}), "requestState": raw(state)}
    return str(parked)
