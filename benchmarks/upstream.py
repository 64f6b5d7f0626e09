"""An MCP server of both eras that costs next to nothing, so that a benchmark times the gateway.

`/small` lists `echo`, `big` and `big_text`, and so does `/legacy`, in that era alone. `/many` lists
1,000 tools. Run `upstream.py PORT`, or `upstream.py PATH` to serve one of them on stdio.
"""

import asyncio
import resource
import sys
from typing import Any, cast

import httptools
import msgspec
import uvloop

MODERN = "2026-07-28"
LEGACY = "2025-11-25"
BIG_BYTES = 1 << 20
LAST_ROW = "the-last-row"
TOOL_COUNT = 1000
# To the gateway, each is another server.
OTHER_ADDRESSES = [f"127.1.{number // 250}.{number % 250 + 1}" for number in range(1000)]
SERVER_INFO = {"name": "bench", "version": "1"}

encode = msgspec.json.encode


def tool(name: str, description: str, **properties: str) -> dict[str, Any]:
    described = {
        key: {"type": kind, "description": f"The {key} to use."} for key, kind in properties.items()
    }
    schema = {"type": "object", "properties": described}
    return {"name": name, "description": description, "inputSchema": schema}


def rows_of(total_bytes: int) -> dict[str, Any]:
    rows: list[dict[str, Any]] = []
    size = 0
    while size < total_bytes:
        number = len(rows)
        state = "closed" if number % 3 else "open"
        rows.append({"id": number, "state": state, "title": f"Ticket {number} " + "lorem " * 6})
        size += len(encode(rows[-1])) + 1
    return {"rows": [*rows, {"id": len(rows), "state": "open", "title": LAST_ROW}]}


def text_content(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]


def as_text(payload: Any) -> msgspec.Raw:
    return msgspec.Raw(encode(text_content(encode(payload).decode())))


HALF = rows_of(BIG_BYTES // 2)
BIG_RESULTS = {
    # The official SDKs send a structured result twice: as JSON and as text.
    "big": {"content": as_text(HALF), "structuredContent": msgspec.Raw(encode(HALF))},
    "big_text": {"content": as_text(rows_of(BIG_BYTES))},
}
SMALL_TOOLS = [
    tool("echo", "Repeat a text.", text="string"),
    *(tool(name, "Return 1 MiB of rows.") for name in BIG_RESULTS),
]
MANY_TOOLS = [
    tool(
        f"tool_{number:04}",
        f"Find the records of kind {number} that match a query, newest first.",
        query="string",
        limit="integer",
        archived="boolean",
    )
    for number in range(TOOL_COUNT)
]
CATALOGS = {b"/small": msgspec.Raw(encode(SMALL_TOOLS)), b"/many": msgspec.Raw(encode(MANY_TOOLS))}
CATALOGS[b"/legacy"] = CATALOGS[b"/small"]
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


def result_of(path: bytes, method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    match method:
        case "tools/call" if params["name"] in BIG_RESULTS:
            return {**BIG_RESULTS[params["name"]]}
        case "tools/call":
            return {"content": text_content(params["arguments"]["text"])}
        case "tools/list":
            return {"tools": CATALOGS[path], **UNCACHED}
        case "server/discover" if path != b"/legacy":
            return {"supportedVersions": [MODERN], "capabilities": {"tools": {}}, **UNCACHED}
        case "initialize":
            capabilities: dict[str, Any] = {"tools": {}}
            return {
                "protocolVersion": LEGACY,
                "capabilities": capabilities,
                "serverInfo": SERVER_INFO,
            }
        case "ping":
            return {}
    return None


def reply_to(path: bytes, message: dict[str, Any]) -> bytes:
    params = message.get("params", {})
    result = result_of(path, message["method"], params)
    if result is None:
        error = {"code": -32601, "message": "Method not found"}
        return encode({"jsonrpc": "2.0", "id": message["id"], "error": error})
    if "io.modelcontextprotocol/protocolVersion" in params.get("_meta", ()):
        result["resultType"] = "complete"
        result["_meta"] = {"io.modelcontextprotocol/serverInfo": SERVER_INFO}
    return encode({"jsonrpc": "2.0", "id": message["id"], "result": result})


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.path = self.body = b""

    def on_url(self, url: bytes) -> None:
        self.path += url

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        if self.parser.get_method() != b"POST":
            self.respond(b"405 Method Not Allowed")
        elif "id" in (message := msgspec.json.decode(self.body)):
            self.respond(b"200 OK", reply_to(self.path, message))
        else:
            self.respond(b"202 Accepted")

    def respond(self, status: bytes, body: bytes = b"") -> None:
        head = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
        self.transport.writelines((head % (status, len(body)), body))


async def serve(port: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    addresses = [*OTHER_ADDRESSES, "127.0.0.1"]
    server = await asyncio.get_running_loop().create_server(Connection, addresses, port)
    await server.serve_forever()


def serve_stdio(path: bytes) -> None:
    for line in sys.stdin.buffer:
        if "id" in (message := msgspec.json.decode(line)):
            sys.stdout.buffer.write(reply_to(path, message) + b"\n")
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    if sys.argv[1].isdigit():
        uvloop.run(serve(int(sys.argv[1])))
    else:
        serve_stdio(sys.argv[1].encode())
