import argparse
import os
import resource
import socket
import tempfile
from contextlib import ExitStack, suppress
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser
from django.db import connections

from gateway_project import environment
from gateway_project.demo.setup import demo_password, start_demo
from gateway_project.servers import SERVERS, run_server
from gateway_project.servers.shared import BACKLOG
from gateway_project.supervisor import SupervisedProcess
from gateways.actions.tenants import create_first_admin_token
from gateways.actions.users import create_operator
from gateways.core.lifecycle import lifecycle
from gateways.core.paths import CONTROL_PLANE
from gateways.core.stores import recover_local_store
from gateways.management.base import ProductCommand
from gateways.schema_upgrade import migrate, require_migrated
from gateways.secret_key import warn_of_unreadable_secrets
from mcp_endpoint.calllog.metrics import share_between_workers


class Command(ProductCommand):
    help = "Serve the console, the REST API and the MCP endpoint."
    prepares_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--host", default="127.0.0.1", help="address to listen on (default: %(default)s)")
        add("--port", type=int, default=8000, help="default: %(default)s; 0 takes a free one")
        add("--workers", type=int, default=1, help="web processes; more than one needs Redis")
        add("--server", choices=SERVERS, default="uvicorn", help="default: %(default)s")
        add("--demo", action="store_true", help="add a sample Gateway, MCP server and key")
        add("--no-jobs", action="store_true", help="do not run the job worker")
        add("--no-migrate", action="store_true", help="do not migrate the database")
        add("--worker-socket", type=int, help=argparse.SUPPRESS)

    def handle(self, **options: Any) -> None:
        if options["worker_socket"] is not None:
            run_server(options["server"], socket.socket(fileno=options["worker_socket"]))
            return
        if options["workers"] < 1:
            raise CommandError("--workers must be 1 or more")
        if options["workers"] > 1 and not settings.REDIS_URL:
            raise CommandError("--workers above 1 needs CONTEXTGW_REDIS_URL")
        listener = bind(options["host"], options["port"])
        default_public_url(options["host"], listener.getsockname()[1])
        raise_descriptor_limit()
        require_migrated() if options["no_migrate"] else migrate()
        warn_of_unreadable_secrets()
        recover_local_store()

        with ExitStack() as stack:
            if options["workers"] > 1:
                folder = tempfile.TemporaryDirectory(prefix="contextgw-metrics-")
                share_between_workers(stack.enter_context(folder))
            lines = greeting(demo=options["demo"])
            if options["demo"]:
                # The examples fill a screen, and would push the login off it.
                examples, access = start_demo(stack)
                lines = [*examples, "", *lines, *access]
            # Only now, so that a proxy's calls go to another replica while this one migrates.
            listener.listen(BACKLOG)
            for child in start_children(listener, options):
                lifecycle.on_draining.append(child.ask_to_stop)
                stack.callback(child.stop)
            connections.close_all()
            print("\n".join(["", *lines, ""]), flush=True)
            run_server(options["server"], listener)


def bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        cause = str(error).rpartition("] ")[2]
        raise CommandError(f"cannot listen on {host} port {port}: {cause}") from None
    return listener


def default_public_url(host: str, port: int) -> None:
    if not environment.read("PUBLIC_URL", str, None):
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        settings.PUBLIC_URL = os.environ["CONTEXTGW_PUBLIC_URL"] = address


def raise_descriptor_limit() -> None:
    """A call in flight holds two sockets, and the usual soft limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def greeting(*, demo: bool) -> list[str]:
    operator, password = create_operator(demo_password() if demo else None)
    if password:
        login = f"{operator} / {password}" + ("" if demo else "   (shown once)")
    else:
        login = f"{operator}   (`contextgw password` sets a new password)"
    lines = [
        "Context Gateway",
        f"  Console      {settings.PUBLIC_URL}/admin/",
        f"  Login        {login}",
        f"  REST API     {settings.PUBLIC_URL}{CONTROL_PLANE}/docs",
        f"  Data         {settings.DATA_DIR}",
    ]
    if token := create_first_admin_token():
        lines.append(f"  Admin token  {token}   (shown once)")
    return lines


def start_children(listener: socket.socket, options: dict[str, Any]) -> list[SupervisedProcess]:
    descriptor = listener.fileno()
    worker = ["serve", f"--server={options['server']}", f"--worker-socket={descriptor}"]
    children = [
        SupervisedProcess("web worker", ["gateway_project", *worker], [descriptor])
        for _ in range(options["workers"] - 1)
    ]
    if not options["no_jobs"]:
        children.append(SupervisedProcess("job worker", ["gateway_project", "jobs"]))
    return children
