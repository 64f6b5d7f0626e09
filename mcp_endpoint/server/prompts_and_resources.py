"""The lists, and prompts, resources and completion from all of a Gateway's Upstreams."""

import time
from functools import partial

from msgspec import Raw

from gateways.core.errors import ToolFailure, printable
from gateways.core.json_text import member, raw
from mcp_endpoint.calls.invocation import Invocation
from mcp_endpoint.calls.rate_limit import enforce_limits
from mcp_endpoint.calls.redact import is_redacted_name, redacted_offering
from mcp_endpoint.calls.resource_links import Members, edit_each, edited, link_editor, with_uri
from mcp_endpoint.relay.forwarding import forward, is_retry, new_upstream_call, resumes_parked_call
from mcp_endpoint.request import Request
from mcp_endpoint.wire.older_versions import link_as_text
from mcp_endpoint.wire.requests import members_of
from mcp_endpoint.wire.responses import UNCACHEABLE, Result, RpcFailure, failure_entry
from upstreams.models import Upstream
from upstreams.protocol import versions
from upstreams.protocol.prompts_and_resources import Listing
from upstreams.protocol.results import ToolResult

NO_COMPLETIONS: Result = {"completion": {"values": []}}
# An Upstream's other codes may mean something else between the client and the gateway.
RELAYED_CODES = (versions.INVALID_PARAMS, versions.RESOURCE_NOT_FOUND)

Target = tuple[Upstream, str]  # and the prompt's name or the URI, as the Upstream knows it


def reachable(request: Request) -> dict[str, Upstream]:
    """By namespace, the Upstreams whose prompts and resources exist for this caller."""
    admitted = request.snapshot.open_namespaces
    return {
        upstream.namespace: upstream
        for upstream in request.snapshot.upstreams
        if admitted is None or upstream.namespace in admitted
    }


def target_of(request: Request, found: tuple[str, str] | None) -> Target | None:
    if found and (upstream := reachable(request).get(found[0])):
        return upstream, found[1]
    return None


async def find_resource(request: Request, uri: str) -> Target | None:
    return target_of(request, (await request.snapshot.offerings()).resource_uris.resolve(uri))


async def require_resource(request: Request, params: Members) -> Target:
    uri = text_param(params, "uri")
    if target := await find_resource(request, uri):
        return target
    raise no_such_resource(request, uri)


async def require_prompt(request: Request, params: Members) -> Target:
    name = text_param(params, "name")
    if target := target_of(request, (await request.snapshot.offerings()).prompts.get(name)):
        return target
    message = f"Unknown prompt: {printable(name, 64)}"
    raise RpcFailure.of_gateway(versions.INVALID_PARAMS, "unknown_prompt", message)


def text_param(params: Members, name: str) -> str:
    if (text := member(params, name, str)) is None:
        message = f"Give {name} as a string."
        raise RpcFailure.of_gateway(versions.INVALID_PARAMS, "invalid_request", message)
    return str(text)


def no_such_resource(request: Request, uri: str, message: str = "Resource not found") -> RpcFailure:
    code = versions.INVALID_PARAMS if request.modern else versions.RESOURCE_NOT_FOUND
    return RpcFailure(code, message, uri=uri)


async def list_tools(request: Request) -> Result:
    toolset = await request.snapshot.tools()
    if request.snapshot.gateway.searches_tools:
        toolset.spared_callers.add(request.caller.id)
    tools = toolset.listing(modern=request.modern)
    return {"tools": tools, **(UNCACHEABLE if request.modern else {})}


async def list_offered(listing: Listing, request: Request) -> Result:
    entries = (await request.snapshot.offerings()).listing(listing, reachable(request))
    return {listing.name: entries, **(UNCACHEABLE if request.modern else {})}


async def logged(method: str, request: Request) -> Result:
    """Answer one of `FORWARDED`. The log has the method where a tool call has the tool's name."""
    invocation = Invocation(request)
    invocation.entry.tool = method
    if invocation.trace:
        invocation.trace.method = method
    try:
        return await FORWARDED[method](invocation)
    except BaseException as error:
        invocation.note(error)
        if isinstance(error, RpcFailure) and "reason" in error.data:
            error.data["traceId"] = invocation.entry.trace_id
        raise
    finally:
        invocation.log()


async def fetch(invocation: Invocation, method: str, target: Target, arguments: Raw) -> ToolResult:
    """These results have no `isError`, so a failure is a JSON-RPC error."""
    request, entry = invocation.request, invocation.entry
    call = new_upstream_call(request, *target, arguments)
    call.method = method
    entry.upstream_id, entry.request_bytes = call.upstream.id, len(arguments)
    started = time.monotonic()
    try:
        if not (is_retry(request) and resumes_parked_call(request, call)):
            await enforce_limits(request, call.upstream)
        ask = partial(forward, request, call)
        paths = call.upstream.redaction_paths
        result = await (redacted_offering(paths, request.requester, ask) if paths else ask())
    except ToolFailure as failure:
        invocation.note(failure)
        code = failure.details.get("upstreamCode")
        if code in RELAYED_CODES and method == "resources/read":
            uri = text_param(request.params, "uri")
            raise no_such_resource(request, uri, failure.message) from None
        code = versions.INVALID_PARAMS if code in RELAYED_CODES else versions.INTERNAL_ERROR
        raise RpcFailure(code, failure.message, **failure_entry(failure)) from None
    finally:
        if call.sent:
            entry.upstream_us = int((time.monotonic() - started) * 1e6)
    entry.response_bytes = result.size
    return result


def on_the_wire(result: ToolResult) -> Result:
    return {**result.members, **({"_meta": result.meta} if result.meta else {})}


async def get_prompt(invocation: Invocation) -> Result:
    request = invocation.request
    target = await require_prompt(request, request.params)
    invocation.entry.tool += f" {text_param(request.params, 'name')}"
    arguments = members_of(request.params.get("arguments"), "arguments")
    result = await fetch(invocation, "prompts/get", target, raw(arguments))
    expose_link = await link_editor(request.snapshot, target[0])

    def edit(message: Members) -> Members:
        if "content" not in message:
            return message
        part = edited(message["content"], expose_link)
        is_oldest = request.protocol_version == versions.OLDEST
        return message | {"content": link_as_text(part) if is_oldest else part}

    edit_each(result, "messages", edit)
    return on_the_wire(result)


async def read_resource(invocation: Invocation) -> Result:
    """The URI is not logged: one made from a template holds arguments."""
    request = invocation.request
    try:
        upstream, original = target = await require_resource(request, request.params)
    except RpcFailure as refusal:
        invocation.entry.outcome = refusal.data.get("reason", "unknown_resource")
        raise
    result = await fetch(invocation, "resources/read", target, raw({}))
    resource_uris, asked = (
        (await request.snapshot.offerings()).resource_uris,
        text_param(request.params, "uri"),
    )

    def rename(uri: str) -> str:
        return asked if uri == original else resource_uris.exposed_link(upstream.namespace, uri)

    if asked != original or request.snapshot.resource_upstream_ids:
        edit_each(result, "contents", partial(with_uri, rename=rename))
    # Whatever the Upstream allows, who may read this is the gateway's to say each time.
    members = {
        name: value for name, value in on_the_wire(result).items() if name not in UNCACHEABLE
    }
    return members | (UNCACHEABLE if request.modern and result.is_final else {})


async def complete(invocation: Invocation) -> Result:
    request = invocation.request
    reference = members_of(request.params.get("ref"), "ref")
    if member(reference, "type", str) == "ref/prompt":
        key, target = "name", await require_prompt(request, reference)
    else:
        key, target = "uri", await require_resource(request, reference)
    argument = member(members_of(request.params.get("argument"), "argument"), "name", str)
    if not target[0].offers("completions") or is_redacted_name(target[0], argument):
        return dict(NO_COMPLETIONS)
    params: Members = {
        name: request.params[name] for name in ("argument", "context") if name in request.params
    }
    params["ref"] = raw({**reference, key: target[1]})
    return on_the_wire(await fetch(invocation, "completion/complete", target, raw(params)))


FORWARDED = {
    "prompts/get": get_prompt,
    "resources/read": read_resource,
    "completion/complete": complete,
}
