"""The drills' MCP server: `python -m drills.upstream PORT LEDGER`.

It is a process of its own, so that it can be killed, and what `pay` has run outlives it.
"""

import asyncio
import os
import sys
import time

import msgspec
import uvloop

from benchmarks import upstream as plain

PAY_SECONDS = 0.3  # long enough for a fault to land in the middle of a call
ROWS = 1000
TOOLS = {
    "echo": "Repeat a text.",
    "pay": "Write the text in the ledger, and answer a little later.",
    "look_up": "Repeat a text, with the time of day.",
    "rows": "Return enough rows to become a handle, each with the text.",
    "meet": "Repeat a text once `count` callers are waiting here.",
}

waiting = []


class Connection(plain.Connection):
    def on_message_complete(self):
        message = msgspec.json.decode(self.body or b"{}")
        if message.get("method") != "tools/call":
            return super().on_message_complete()
        params = message["params"]
        arguments = params["arguments"]

        def answer(text=arguments["text"]):
            params.update(name="echo", arguments={"text": text})
            if not self.transport.is_closing():
                self.respond(b"200 OK", plain.reply_to(self.path, message))

        return getattr(self, params["name"])(answer, **arguments)

    def echo(self, answer, text):
        answer()

    def pay(self, answer, text):
        os.write(ledger, f"{text}\n".encode())
        asyncio.get_running_loop().call_later(PAY_SECONDS, answer)

    def look_up(self, answer, text):
        answer(f"{text} {time.time()}")

    def rows(self, answer, text):
        answer(plain.encode([{"id": row, "text": text} for row in range(ROWS)]).decode())

    def meet(self, answer, text, count):
        waiting.append(answer)
        if len(waiting) == count:
            while waiting:
                waiting.pop()()


async def serve(port):
    loop = asyncio.get_running_loop()
    await (await loop.create_server(Connection, "127.0.0.1", port, backlog=4096)).serve_forever()


if __name__ == "__main__":
    catalog = [plain.tool(name, description, text="string") for name, description in TOOLS.items()]
    plain.CATALOGS.update(dict.fromkeys(plain.CATALOGS, catalog))
    ledger = os.open(sys.argv[2], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    uvloop.run(serve(int(sys.argv[1])))
