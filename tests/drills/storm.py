"""Clients that arrive at a steady rate, however slow the answers, and soon give up."""

import asyncio
import itertools
import time
from contextlib import suppress

import aiohttp

from tests.drills.traffic import nonce
from tests.drills.usage import usage
from tests.support.clients.admin import PREFIX

PER_SECOND = 200
PATIENCE = aiohttp.ClientTimeout(total=1)


def storm(replica, actors, seconds):
    """Returns how many requests were sent, and the replica's usage when it had most threads."""
    return asyncio.run(_storm(replica, {actor.name: actor for actor in actors}, seconds))


async def _storm(replica, actors, seconds):
    reader = actors["ViewReader"]
    agent = reader.gateway.agent(server=replica)

    def tool(name, **arguments):
        message = agent.message("tools/call", {"name": name, "arguments": arguments})
        return {
            "method": "POST",
            "url": agent.url,
            "json": message,
            "headers": agent.headers(message),
        }

    def rest(path):
        headers = {"Authorization": f"Bearer {replica.admin.token}"}
        return {"method": "GET", "url": replica.url + PREFIX + path, "headers": headers}

    kinds = [
        lambda: tool("up__look_up", text=nonce()),
        lambda: tool("page_results", handle="h_" + nonce() + "0" * 8),
        lambda: tool("repos__get_repo_context", repo=reader.pusher.repo.slug),
        lambda: tool("up__echo", text=nonce()),
        lambda: rest(reader.gateway.path),
    ]

    async def try_once(request):
        with suppress(TimeoutError):
            async with session.request(**request) as response:
                await response.read()

    samples, began = [], time.monotonic()
    connector = aiohttp.TCPConnector(limit=0)
    async with (
        aiohttp.ClientSession(connector=connector, timeout=PATIENCE) as session,
        asyncio.TaskGroup() as clients,
    ):
        for sent, kind in zip(range(seconds * PER_SECOND), itertools.cycle(kinds)):
            await asyncio.sleep(began + sent / PER_SECOND - time.monotonic())
            clients.create_task(try_once(kind()))
            if sent % PER_SECOND == 0:
                samples.append(usage(replica))
    return sent + 1, max(samples, key=lambda sample: (sample.threads, sample.memory_mib))
