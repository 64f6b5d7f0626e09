"""Connects the long-lived objects of each process. No other module does so by being imported.

Each function has its own imports, so that a process loads only what it runs.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module

from django.conf import settings

AsgiApplication = Callable[..., Awaitable[None]]


def wire_web_worker(django: AsgiApplication) -> AsgiApplication:
    """Return the application that uvicorn, Daphne or `runserver` serves."""
    from gateway_project.front import Front
    from gateways.core.lifecycle import lifecycle
    from gateways.freshness import CONFIGURATION, lease
    from mcp_endpoint.calllog.writer import call_log
    from mcp_endpoint.calls.tracing import tracer_provider
    from mcp_endpoint.catalog.change_notifier import change_notifier
    from mcp_endpoint.relay import cancellation, holder_messages, parked_calls, session_settings
    from mcp_endpoint.relay.bus import JOINED, bus
    from mcp_endpoint.relay.holder_server import HANDOVER, Holder
    from upstreams.mcp.sessions.pool import pool

    # When the configuration changes: close the sessions that it cut off, and notify open streams.
    lease.on_change(CONFIGURATION, pool.review)
    lease.on_change(CONFIGURATION, change_notifier.announce)

    # Messages on the bus, from this worker or another.
    bus.receive(cancellation.TOPIC, cancellation.cancel_local)
    bus.receive(parked_calls.RETRIES, parked_calls.take_retry)
    bus.receive(session_settings.CHANGED, session_settings.preferences.forget)
    bus.receive(JOINED, session_settings.preferences.forget_all)

    # Draining begins with the stop signal. Open streams wake up, see it and end.
    lifecycle.on_draining.append(change_notifier.announce)

    # Shutdown follows the last request, in the order of the steps below.
    if settings.REDIS_URL:  # without it there are no other workers
        holder = Holder()
        bus.receive(holder_messages.CONNECT, holder.accept)
        bus.receive(HANDOVER, holder.adopt_sessions)
        lifecycle.on_start.append(bus.start)
        lifecycle.on_draining.append(holder.begin_draining)
        # Finish the other workers' calls, and hand them the sessions that they can resume.
        lifecycle.on_shutdown.append(holder.stop)
    lifecycle.on_shutdown.append(partial(asyncio.to_thread, call_log.flush))
    if settings.EXPORTS_SPANS:
        lifecycle.on_shutdown.append(partial(asyncio.to_thread, tracer_provider().shutdown))
    lifecycle.on_shutdown.append(pool.close)  # ends the sessions and stdio processes that remain

    if settings.OIDC_ISSUER:  # a slow import, which would block the loop at the first token
        import_module("gateways.signin.idp.provider")
    return Front(django)
