"""An MCP server on stdio that misbehaves on request. It needs only the standard library.

The first argument is its manner: `modern`, `legacy`, or a legacy one that meets any request
before `initialize` with `silence` or with its `exit`.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

MANNER = sys.argv[1]
STUBBORN = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(300)"
received = []
writing = threading.Lock()


def write(data):
    with writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def say(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


class Tools:
    def echo(request, **arguments):
        return arguments

    def about(request):
        return {"pid": os.getpid(), "env": dict(os.environ), "cwd": str(Path.cwd())}

    def shell(request, script):
        done = subprocess.run(
            ["/bin/sh", "-c", script], stdin=subprocess.DEVNULL, capture_output=True
        )
        return {"output": done.stdout.decode(errors="replace")}

    def received(request):
        return {"messages": received}

    def wait(request, until):
        """Leave a mark, and answer once the file `until` exists."""
        Path(f"{until}.{os.getpid()}.waiting").touch()
        while not Path(until).exists():
            time.sleep(0.02)
        return {}

    def count(request, to, label):
        for step in range(1, to + 1):
            token = request["params"]["_meta"]["progressToken"]
            params = {"progressToken": token, "progress": step, "message": label}
            say(method="notifications/progress", params=params)
            time.sleep(0.01)
        return {}

    def ask(request):
        """Without waiting for the answer."""
        say(id="question", method="elicitation/create", params={"message": "Whose is this?"})
        return {}

    def crash(request):
        print("Dying with", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
        os._exit(3)

    def dig_in(request):
        """Start a helper, and have both ignore SIGTERM and the end of their input."""
        helper = subprocess.Popen([sys.executable, "-c", STUBBORN])
        threading.Thread(target=time.sleep, args=[300], daemon=False).start()
        return {"pids": [os.getpid(), helper.pid]}

    def babble(request):
        write(b'Listening...\r\n\n{not json\n\xff\xfe\n[1]\n{"level": "info"}\n')
        sys.stderr.write("noise\n" * 100_000)
        return {"heard": True}

    def big(request, size):
        return {"text": "é" * size}

    def malformed(request):
        say(id=request["id"], result=[])

    def flood(request, line):
        while True:
            write(line.encode() * 10_000)


TOOLS = {name: tool for name, tool in vars(Tools).items() if not name.startswith("_")}


def call(request):
    data = TOOLS[request["params"]["name"]](request, **request["params"]["arguments"])
    if data is not None:
        say(id=request["id"], result={"content": [], "structuredContent": data})


def handle(request):
    method, offer = request["method"], {"capabilities": {"tools": {}}}
    if method == "tools/call":
        threading.Thread(target=call, args=[request], daemon=True).start()
    elif method == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
        say(id=request["id"], result={"tools": tools})
    elif method == "initialize" and MANNER != "modern":
        say(id=request["id"], result=offer | {"protocolVersion": "2025-06-18"})
    elif method == "server/discover" and MANNER == "modern":
        say(id=request["id"], result=offer | {"supportedVersions": ["2026-07-28"]})
    elif method == "server/discover" and MANNER == "exit":
        os._exit(1)
    elif MANNER != "silence":
        say(id=request["id"], error={"code": -32601, "message": "Method not found"})


signal.signal(signal.SIGTERM, signal.SIG_IGN)
for line in sys.stdin:
    received.append(message := json.loads(line))
    if "id" in message and "method" in message:
        handle(message)
