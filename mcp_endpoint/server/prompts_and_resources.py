"""Answers `prompts/get`, `resources/read` and `completion/complete` through the pipeline."""

from functools import partial

from msgspec import Raw

from gateways.core.errors import ToolFailure, printable
from gateways.core.json_text import member, raw
from mcp_endpoint.calls import pipeline
from mcp_endpoint.calls.invocation import Invocation
from mcp_endpoint.calls.redact import is_redacted_name
from mcp_endpoint.calls.resource_links import Members, edit_each, edited, link_editor, with_uri
from mcp_endpoint.request import Request
from mcp_endpoint.wire.older_versions import link_as_text
from mcp_endpoint.wire.requests import invalid_params, members_of
from mcp_endpoint.wire.responses import UNCACHEABLE, Result, RpcFailure, failure_entry
from upstreams.models import Upstream
from upstreams.protocol import versions
from upstreams.protocol.results import ToolResult

NO_COMPLETIONS: Result = {"completion": {"values": []}}
# An Upstream's other codes may mean something else between the client and the gateway.
RELAYED_CODES = (versions.INVALID_PARAMS, versions.RESOURCE_NOT_FOUND)

Target = tuple[Upstream, str]  # and the prompt's name or the URI, as the Upstream knows it


def target_of(request: Request, found: tuple[str, str] | None) -> Target | None:
    if found and (upstream := request.snapshot.open_upstreams().get(found[0])):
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
    raise invalid_params(f"Unknown prompt: {printable(name, 64)}", "unknown_prompt")


def text_param(params: Members, name: str) -> str:
    if (text := member(params, name, str)) is None:
        raise invalid_params(f"Give {name} as a string.")
    return str(text)


def no_such_resource(request: Request, uri: str, message: str = "Resource not found") -> RpcFailure:
    code = versions.INVALID_PARAMS if request.modern else versions.RESOURCE_NOT_FOUND
    return RpcFailure(code, message, uri=uri)


async def answer(method: str, request: Request) -> Result:
    """Answer one of `HANDLERS`. The log has the method where a tool call has the tool's name."""
    with Invocation(request, method) as call:
        call.entry.tool = method
        return await HANDLERS[method](call)


async def fetch(call: Invocation, target: Target, arguments: Raw) -> ToolResult:
    """Run the pipeline. These results have no `isError`, so a failure is a JSON-RPC error."""
    request, entry = call.request, call.entry
    call.set_target(*target, arguments)
    entry.request_bytes = len(arguments)
    try:
        result = await pipeline.run(call)
    except ToolFailure as failure:
        call.record_failure(failure)
        code = failure.details.get("upstreamCode")
        if code in RELAYED_CODES and call.method == "resources/read":
            uri = text_param(request.params, "uri")
            raise no_such_resource(request, uri, failure.message) from None
        code = versions.INVALID_PARAMS if code in RELAYED_CODES else versions.INTERNAL_ERROR
        raise RpcFailure(code, failure.message, **failure_entry(failure)) from None
    entry.response_bytes = result.size
    return result


def as_result(result: ToolResult) -> Result:
    return {**result.members, **({"_meta": result.meta} if result.meta else {})}


async def get_prompt(call: Invocation) -> Result:
    request = call.request
    target = await require_prompt(request, request.params)
    call.entry.tool += f" {text_param(request.params, 'name')}"
    arguments = members_of(request.params.get("arguments"), "arguments")
    result = await fetch(call, target, raw(arguments))
    expose_link = await link_editor(request.snapshot, target[0])

    def edit(message: Members) -> Members:
        if "content" not in message:
            return message
        part = edited(message["content"], expose_link)
        is_oldest = request.protocol_version == versions.OLDEST
        return message | {"content": link_as_text(part) if is_oldest else part}

    edit_each(result, "messages", edit)
    return as_result(result)


async def read_resource(call: Invocation) -> Result:
    """The URI is not logged: one made from a template holds arguments."""
    request = call.request
    try:
        upstream, original = target = await require_resource(request, request.params)
    except RpcFailure as refusal:
        call.entry.outcome = refusal.data.get("reason", "unknown_resource")
        raise
    result = await fetch(call, target, raw({}))
    resource_uris = (await request.snapshot.offerings()).resource_uris
    asked = text_param(request.params, "uri")

    def rename(uri: str) -> str:
        return asked if uri == original else resource_uris.exposed_link(upstream.namespace, uri)

    if asked != original or request.snapshot.resource_upstream_ids:
        edit_each(result, "contents", partial(with_uri, rename=rename))
    # The gateway authorizes every read, so clients may not cache it whatever the Upstream says.
    members = {name: value for name, value in as_result(result).items() if name not in UNCACHEABLE}
    return members | (UNCACHEABLE if request.modern and result.is_final else {})


async def complete(call: Invocation) -> Result:
    request = call.request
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
    return as_result(await fetch(call, target, raw(params)))


HANDLERS = {
    "prompts/get": get_prompt,
    "resources/read": read_resource,
    "completion/complete": complete,
}
