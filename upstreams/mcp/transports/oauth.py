"""The aiohttp middleware that puts OAuth access tokens on MCP requests."""

from aiohttp import ClientError, ClientHandlerType, ClientRequest, ClientResponse

from gateways.core.outbound.http import ResponseTooLarge, read_limited
from upstreams.auth.oauth.tokens import TokenSource, send_with
from upstreams.mcp.transports.base import MAX_ERROR_BYTES, HttpError
from upstreams.mcp.transports.failures import failure_for
from upstreams.protocol.messages import InvalidMessage, parse_message


async def with_access_token(
    source: TokenSource, request: ClientRequest, handler: ClientHandlerType
) -> ClientResponse:
    if request.method == "DELETE":  # ending a session is not worth a renewal
        return await send_with(source.tokens.access, request, handler)
    return await source.send(request, handler, check_unread)


async def check_unread(request: ClientRequest, response: ClientResponse) -> None:
    """Raise ToolFailure if a 401 answers a tool call by its id, since the tool may have run."""
    try:
        answer = parse_message(await read_limited(response, MAX_ERROR_BYTES))
        sent = parse_message(await request.body.as_bytes() if request.body else b"{}")
    except (ClientError, ResponseTooLarge, InvalidMessage):
        return
    finally:
        response.close()
    if sent.method == "tools/call" and answer.id == sent.id:
        raise failure_for(HttpError(response.status, "", answer), sent=True, quote=str)
