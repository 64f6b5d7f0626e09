"""Connects the long-lived objects of each process. No other module does so by being imported.

Every process runs `wire_apps` as Django starts. A web worker adds `wire_web_worker` and, with its
URLs, `wire_console`; the job worker adds `wire_job_worker`. Each function has its own imports, so
that a process loads only what it runs.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module

from django.conf import settings
from django.contrib import admin

from gateways.core.periodic_tasks import Schedule, Task

AsgiApplication = Callable[..., Awaitable[None]]

# These use no kind of Upstream and no hook, and start in half the time without those imports.
STANDALONE_COMMANDS = {"backup", "migrate", "password", "reencrypt", "tenant", "token"}
CATALOG_CHECKS_AT_ONCE = 4


def wire_apps() -> None:
    """Give the lower apps what they need from the higher ones, which they cannot import."""
    if STANDALONE_COMMANDS.intersection(sys.argv[1:2]):
        return
    from gateways.actions import hooks
    from gateways.databases import record_sources
    from repocontext.hotviews.lookup import pre_render
    from repocontext.kind import RepoContextKind
    from repocontext.signals import gather_finished
    from upstreams.auth.oauth import actions as oauth
    from upstreams.kinds import KINDS
    from upstreams.mcp.kind import McpKind
    from upstreams.surfaces.configuration import bound_database_ids
    from upstreams.surfaces.kind import SurfaceKind

    KINDS.update({kind.name: kind for kind in (McpKind(), SurfaceKind(), RepoContextKind())})
    record_sources.append(bound_database_ids)
    gather_finished.connect(pre_render)
    # A connected OAuth account ends with the key or the person that it serves.
    hooks.on_key_revoked.append(oauth.disconnect_revoked_key)
    hooks.on_key_disowned.append(oauth.disconnect_previous_owner)
    hooks.on_person_blocked.append(oauth.disconnect_blocked_person)


def wire_console() -> admin.AdminSite:
    """Load each app's `admin` pages, and add what one app shows on another's page."""
    admin.autodiscover()
    from gateways.console.site import console
    from gateways.models import AgentKey
    from gateways.people.models import SubjectGrant
    from gateways.signin.browser import portal
    from mcp_endpoint.admin.tool_rules import grant_notices, key_notices
    from repocontext.admin.kind import RepoContextForm
    from upstreams.admin.base import KIND_FORMS
    from upstreams.auth.oauth.pages import my_accounts
    from upstreams.mcp.admin import McpForm
    from upstreams.surfaces.admin.surface import SurfaceForm

    KIND_FORMS.update({form.kind: form for form in (McpForm, SurfaceForm, RepoContextForm)})
    console.notices[AgentKey].append(key_notices)
    console.notices[SubjectGrant].append(grant_notices)
    portal.sections.append(my_accounts)
    return console


def wire_web_worker(django: AsgiApplication) -> AsgiApplication:
    """Return the application that uvicorn, Daphne or `runserver` serves.

    The objects below exist once in a process, and start their threads and tasks at first use. So
    do these, which need no wiring and no clean-up: the stores, the outbound connection pools, the
    session directory, the handle workers, and the record caches, which the lease empties.
    """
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
    lease.on_change(CONFIGURATION, pool.close_revoked)
    lease.on_change(CONFIGURATION, change_notifier.notify_all)

    # Messages on the bus, from this worker or another.
    bus.receive(cancellation.TOPIC, cancellation.cancel_local)
    bus.receive(parked_calls.RETRIES, parked_calls.handle_retry)
    bus.receive(session_settings.CHANGED, session_settings.preferences.forget)
    bus.receive(JOINED, session_settings.preferences.forget_all)

    # Draining begins with the stop signal. Open streams wake up, see it and end.
    lifecycle.on_draining.append(change_notifier.notify_all)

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


def wire_job_worker(start_pending_gathers: Task) -> Schedule:
    """Return the periodic tasks, each with the seconds between its runs.

    At a stop signal the tasks end with the process, and running gathers get a few seconds more.
    Nothing needs a clean-up: the claims expire, and another worker takes over.
    """
    from django.contrib.sessions.backends.db import SessionStore

    from gateways import tasks as people
    from mcp_endpoint.calllog import retention
    from repocontext import tasks as repos
    from upstreams.catalog.schedule import schedule_new
    from upstreams.surfaces.tasks import IndexJobs, drop_deleted_surfaces
    from upstreams.tasks import check_catalogs

    index_jobs = IndexJobs()
    schedule: Schedule = [
        (0.25, start_pending_gathers),
        (2, repos.queue_scheduled_gathers),
        (3, repos.gather_after_library_change),
        (3, repos.gather_under_new_rules),
        (60, repos.remove_deleted_mirrors),
        (6 * 3600, repos.delete_unused_files),
        (0.25, index_jobs.start_unclaimed),
        (1, index_jobs.renew_claims),
        (2, drop_deleted_surfaces),
        (10, retention.prune_calls),
        (600, retention.prune_totals),
        (300, people.confirm_owners),
        (3600, people.forget_lapsed_authorizations),
        (3600, people.forget_old_token_groups),
        (3600, SessionStore.clear_expired),
    ]
    if settings.CATALOG_CHECK_SECONDS:
        schedule += [(2, schedule_new), *[(2, check_catalogs)] * CATALOG_CHECKS_AT_ONCE]
    return schedule
