"""MCP clients: a raw one that shows the wire, and the official one."""

import itertools
import json
from contextlib import asynccontextmanager, contextmanager

import httpx2

from tests.support.clients.http import NO_AUTHORITIES, expect, http
from tests.support.protocol import MCP, MODERN, OURS, routing_headers


def messages(response):
    """Yield the JSON-RPC messages of a JSON or SSE response as they arrive."""
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        if body := response.read():
            parsed = json.loads(body)
            yield from parsed if isinstance(parsed, list) else [parsed]
        return
    data, pending = [], b""
    for chunk in response.iter_bytes():
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") and line[5:].strip():
                data.append(line[5:])
            elif not line.strip() and data:
                yield json.loads(b"\n".join(data))
                data = []


def meta(holder, key):
    """One of the gateway's own `_meta` entries, from a result or a tool definition."""
    return holder["_meta"][OURS + key]


def failure(result):
    """The `(reason, completion)` of an error result."""
    assert result.get("isError") is True, result
    entry = meta(result, "failure")
    return entry["reason"], entry["completion"]


def text(result):
    """The text of a successful result."""
    assert not result.get("isError"), result
    return "".join(part["text"] for part in result["content"] if part["type"] == "text")


class Agent:
    """Speaks one protocol version. A legacy agent shakes hands before its first request."""

    def __init__(self, url, token, version=MODERN, *, capabilities=None):
        self.url = url
        self.token = token
        self.version = version
        self.capabilities = capabilities or {}
        self.session_id = None
        self._needs_handshake = version != MODERN
        self._ids = itertools.count(1)

    def message(self, method, params=None):
        """A request, with the `_meta` that this version needs."""
        params = dict(params or {})
        if self.version == MODERN:
            params["_meta"] = {
                f"{MCP}protocolVersion": self.version,
                f"{MCP}clientCapabilities": self.capabilities,
                **params.get("_meta", {}),
            }
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    def headers(self, message=None, changes=None):
        """The right headers for `message`. In `changes`, None removes a header."""
        headers = {
            "Authorization": self.token and f"Bearer {self.token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "Mcp-Session-Id": self.session_id,
            "Mcp-Protocol-Version": None if self.version == "2025-03-26" else self.version,
        }
        if self.version == MODERN and isinstance(message, dict):
            headers |= routing_headers(message)
        return {k: v for k, v in (headers | (changes or {})).items() if v is not None}

    @contextmanager
    def stream(self, message, headers=None, **options):
        """POST a message, a batch or raw bytes. Leaving the block early hangs up."""
        if self._needs_handshake:
            self.initialize()
        body = json.dumps(message).encode() if isinstance(message, dict | list) else message
        headers = self.headers(message, headers)
        with http.stream("POST", self.url, content=body, headers=headers, **options) as response:
            yield response

    def post(self, message, headers=None, **options):
        """Like `stream`, but returns the HTTP response read to its end."""
        with self.stream(message, headers, **options) as response:
            response.read()
        return response

    def initialize(self):
        self._needs_handshake = False
        params = {
            "protocolVersion": self.version,
            "capabilities": self.capabilities,
            "clientInfo": {"name": "test-agent", "version": "1"},
        }
        response = self.post(self.message("initialize", params), {"Mcp-Protocol-Version": None})
        assert response.status_code == 200, response.text
        self.session_id = response.headers.get("mcp-session-id")
        self.notify("notifications/initialized")
        return next(messages(response))["result"]

    def notify(self, method, params=None):
        expect(self.post({"jsonrpc": "2.0", "method": method, "params": params or {}}), 202)

    def status(self):
        """The HTTP status that a plain request gets."""
        return self.post(self.message("tools/list")).status_code

    def request(self, method, params=None):
        """The whole JSON-RPC response."""
        message = self.message(method, params)
        *_, answer = messages(self.post(message))
        assert answer.get("id") == message["id"], answer
        return answer

    def result(self, method, params=None):
        answer = self.request(method, params)
        assert "result" in answer, answer
        return answer["result"]

    def error(self, method, params=None):
        answer = self.request(method, params)
        assert "error" in answer, answer
        return answer["error"]

    def tools(self):
        """Tool definitions by name, in the order listed."""
        return {tool["name"]: tool for tool in self.result("tools/list")["tools"]}

    def call(self, name, arguments=None, /, **more):
        """The result of a tool, whose arguments are a dict, keywords, or both."""
        return self.result("tools/call", {"name": name, "arguments": (arguments or {}) | more})


@asynccontextmanager
async def official_client(url, token, mode="auto", **options):
    """The SDK's `Client`, connected. Mode "auto" settles on the modern era; "legacy" does not."""
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        httpx2.AsyncClient(
            headers=headers, trust_env=False, timeout=60, verify=NO_AUTHORITIES
        ) as session,
        Client(streamable_http_client(url, http_client=session), mode=mode, **options) as client,
    ):
        yield client
