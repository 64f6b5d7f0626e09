"""Stands between the suite and the gateway, since the suite sends no key and calls fixed names.

It adds the key and the namespace, takes the namespace out of lists, and changes nothing else.
"""

import json

import httpx2

from tests.support.clients.http import http
from tests.support.servers.sockets import LoopbackServer

PER_HOP = {"connection", "content-length", "transfer-encoding", "keep-alive"}


def with_prefix(message, prefix):
    """Prefix the tool or prompt that a message names, and return whether there was one."""
    params = message.get("params") if isinstance(message, dict) else None
    if not isinstance(params, dict):
        return False
    named = {
        "tools/call": params,
        "prompts/get": params,
        "completion/complete": params.get("ref"),
    }.get(message.get("method"))
    if not (isinstance(named, dict) and isinstance(named.get("name"), str)):
        return False
    named["name"] = prefix + named["name"]
    return True


def shim(endpoint, token, prefix):
    def relay(request):
        headers = {k.lower(): v for k, v in request.headers.items() if k.lower() not in PER_HOP}
        headers["authorization"] = f"Bearer {token}"
        body, message = request.body, json.loads(request.body or "{}")
        if with_prefix(message, prefix):
            body = json.dumps(message).encode()
            if "mcp-name" in headers:
                headers["mcp-name"] = prefix + headers["mcp-name"]
        with http.stream(request.verb, endpoint, content=body, headers=headers) as response:
            kept = {k.title(): v for k, v in response.headers.items() if k not in PER_HOP}
            if kept.get("Content-Type") == "text/event-stream":
                return pass_stream(response, request, kept)
            answer = response.read()
            if isinstance(message, dict) and message.get("method", "").endswith("/list"):
                answer = answer.replace(b'"name":"%s' % prefix.encode(), b'"name":"')
            return request.send(response.status_code, answer, kept)

    return LoopbackServer(relay)


def pass_stream(response, request, headers):
    try:
        for chunk in response.iter_bytes():
            request.write(chunk, headers)
    except httpx2.TransportError:
        request.drop()
