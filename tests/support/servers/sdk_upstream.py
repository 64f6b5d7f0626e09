"""Real MCP servers: one built on the official Python SDK, and npm's reference server."""

import socket
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import uvicorn

from tests.support.outside import NODE_SOURCES, npm_program
from tests.support.processes import (
    PATIENCE,
    Process,
    clean_env,
    eventually,
    free_port,
    is_listening,
)


def sample_server():
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    server = MCPServer("sample", version="4.5.6", log_level=None)

    @server.tool(structured_output=False)
    def echo(text: str) -> str:
        """Say the text back."""
        return text

    @server.tool(annotations={"readOnlyHint": True})
    def add(a: int, b: int) -> int:
        """Add two integers."""
        return a + b

    @server.tool()
    async def count(to: int, ctx: Context) -> str:
        """Count up, reporting progress."""
        for step in range(1, to + 1):
            await ctx.report_progress(step, to)
        return "done"

    @server.tool()
    def fail() -> str:
        """Always fail."""
        raise ToolError("out of paper")

    return server


@contextmanager
def serve_sdk(server, *, port=0, **options):
    """Serve an SDK `MCPServer`, in both eras, on a thread. Yields an object with a `url`."""
    app = server.streamable_http_app(**options)
    runner = uvicorn.Server(
        uvicorn.Config(app, log_config=None, loop="asyncio", timeout_graceful_shutdown=1)
    )
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=runner.run, args=[[listener]], daemon=True)
        thread.start()
        eventually(lambda: runner.started, PATIENCE)
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        finally:
            runner.should_exit = True
            thread.join(PATIENCE)


@contextmanager
def serve_everything(transport="streamableHttp"):
    """Run `@modelcontextprotocol/server-everything`; `transport` may also be "sse"."""
    port = free_port()
    program = npm_program("mcp-server-everything")
    command = ["node", "--require", NODE_SOURCES / "loopback.cjs", program, transport]
    # One of its tools reveals its environment, so it gets next to none.
    with Process(command, env={"PATH": clean_env()["PATH"], "PORT": str(port)}) as process:
        process.wait_until(lambda: is_listening(port))
        path = "sse" if transport == "sse" else "mcp"
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}/{path}", port=port)
