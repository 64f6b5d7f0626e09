"""An MCP server that follows the protocol strictly, until a test tells it not to.

    upstream.add_tool("flaky", lambda request: request.drop())
    upstream.on("tools/list", lambda request: request.send(500))

A handler returns a result, or answers through its `McpRequest` and returns None.
"""

import json
import secrets

from tests.support.processes import eventually
from tests.support.protocol import MCP, MODERN, routing_headers
from tests.support.servers.sockets import HttpRequest, LoopbackServer

SERVER_INFO = {"name": "scripted", "version": "1.2.3"}


def text_result(text, **members):
    return {"content": [{"type": "text", "text": text}], **members}


def data_result(data):
    return text_result(json.dumps(data), structuredContent=data)


def echo(request):
    return data_result(request.arguments)


class McpRequest(HttpRequest):
    def __init__(self, handler):
        super().__init__(handler)
        self.message = json.loads(self.body or "{}")
        self.id = self.message.get("id")
        self.method = self.message.get("method")
        self.params = self.message.get("params") or {}
        self.arguments = self.params.get("arguments") or {}
        self.meta = self.params.get("_meta") or {}
        self.sse = handler.server.owner.sse

    def event(self, message, headers=None):
        """Put a JSON-RPC message on the response's event stream."""
        data = json.dumps({"jsonrpc": "2.0", **message})
        self.write(f"event: message\ndata: {data}\n\n".encode(), headers)

    def progress(self, progress, **members):
        params = {"progressToken": self.meta["progressToken"], "progress": progress, **members}
        self.event({"method": "notifications/progress", "params": params})

    def reply(self, result, headers=None):
        """Send `result` exactly as given."""
        self._finish({"id": self.id, "result": result}, 200, headers)

    def reply_raw(self, result):
        """Send bytes, unparsed, as the result."""
        request_id = json.dumps(self.id).encode()
        self.send(200, b'{"jsonrpc":"2.0","id":%s,"result":%s}' % (request_id, result))

    def error(self, code, message="Scripted error", status=200, **members):
        error = {"code": code, "message": message, **members}
        self._finish({"id": self.id, "error": error}, status, None)

    def _finish(self, message, status, headers):
        if self.streaming or (self.sse and status == 200):
            self.event(message, headers)
        else:
            self.send(status, {"jsonrpc": "2.0", **message}, headers)


class ScriptedUpstream(LoopbackServer):
    """Speaks `version` alone, with sessions if that is a legacy one. Starts with a tool `echo`.

    Set `intercept` to see each request first; the request goes on unless that answers it.
    """

    request_class = McpRequest

    def __init__(self, version=MODERN, *, sse=False, tls=None, page_size=None):
        super().__init__(tls=tls)
        self.url = f"{self.origin}/mcp"
        self.version = version
        self.sse = sse
        self.page_size = page_size
        self.capabilities = {"tools": {}}
        self.intercept = None
        self.sessions = set()
        self.tools = {}
        self._tool_handlers = {}
        self._handlers = {"tools/list": self._list_tools, "tools/call": self._call_tool}
        if version == MODERN:
            self.on("server/discover", self._discover)
        else:
            self.on("initialize", self._initialize)
            self.on("ping", lambda request: {})
        self.add_tool("echo", description="Returns its arguments")

    def add_tool(self, name, handler=echo, **definition):
        """List a tool. `handler` may also be a fixed result."""
        self.tools[name] = {"name": name, "inputSchema": {"type": "object"}, **definition}
        self._tool_handlers[name] = handler if callable(handler) else lambda request: handler

    def on(self, method, handler):
        """Serve a JSON-RPC method, or with "GET" the standing event stream."""
        self._handlers[method] = handler

    def received(self, method="tools/call"):
        return [request for request in self.requests if request.method == method]

    def wait_for(self, method="tools/call", count=1):
        """Wait until `count` such requests have come, and return the latest."""
        eventually(lambda: len(self.received(method)) >= count)
        return self.received(method)[-1]

    def handle(self, request):
        check = self._check_modern if self.version == MODERN else self._check_session
        for step in (self.intercept, check, self._dispatch):
            if step and not request.answered:
                step(request)

    def _check_modern(self, request):
        if request.id is None or request.method is None:
            return
        expected = routing_headers(request.message) | {"Mcp-Protocol-Version": MODERN}
        if not {f"{MCP}protocolVersion", f"{MCP}clientCapabilities"} <= request.meta.keys():
            request.error(-32602, "Required _meta is missing", status=400)
        elif any(request.headers[name] != value for name, value in expected.items()):
            request.error(-32020, "Headers and body disagree", status=400)

    def _check_session(self, request):
        session_id = request.headers["Mcp-Session-Id"]
        if request.method == "initialize":
            return
        if session_id is None:
            request.error(-32600, "Missing session ID", status=400)
        elif session_id not in self.sessions:
            request.error(-32600, "Session not found", status=404)

    def _dispatch(self, request):
        if handler := self._handlers.get(request.method or request.verb):
            result = handler(request)
            if isinstance(result, dict):
                request.reply(self._for_this_era(request, result))
            elif not request.answered:
                request.send(202)
        elif request.verb != "POST":
            request.send(405)
        elif request.id is None or request.method is None:
            request.send(202)
        else:
            request.error(-32601, "Method not found", 404 if self.version == MODERN else 200)

    def _for_this_era(self, request, result):
        if self.version != MODERN:
            return result
        cacheable = request.method.endswith(("/discover", "/list", "/read"))
        hints = {"ttlMs": 0, "cacheScope": "private"} if cacheable else {}
        meta = {f"{MCP}serverInfo": SERVER_INFO, **result.get("_meta", {})}
        return {"resultType": "complete", **hints, **result, "_meta": meta}

    def _discover(self, request):
        return {"supportedVersions": [MODERN], "capabilities": self.capabilities}

    def _initialize(self, request):
        self.sessions.add(session_id := secrets.token_hex(8))
        result = {
            "protocolVersion": self.version,
            "capabilities": self.capabilities,
            "serverInfo": SERVER_INFO,
        }
        request.reply(result, {"Mcp-Session-Id": session_id})

    def _list_tools(self, request):
        tools = list(self.tools.values())
        start = int(request.params.get("cursor", 0))
        end = start + (self.page_size or len(tools))
        return {"tools": tools[start:end]} | ({"nextCursor": str(end)} if end < len(tools) else {})

    def _call_tool(self, request):
        if handler := self._tool_handlers.get(request.params["name"]):
            return handler(request)
        return request.error(-32602, "Unknown tool")
