"""The gateway, run the way an operator runs it."""

import secrets
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx2

from tests.support.clients.admin import Admin
from tests.support.clients.http import http
from tests.support.processes import PATIENCE, Process, clean_env, free_port, is_listening

CONTEXTGW = Path(sys.executable).with_name("contextgw")


def production_env(postgres, redis, database_options=""):
    """Settings for a new, empty deployment. Servers that share them are its replicas."""
    return {
        "CONTEXTGW_DATABASE_URL": postgres.create_database(database_options),
        "CONTEXTGW_REDIS_URL": redis.create_database(),
        "CONTEXTGW_SECRET_KEY": secrets.token_urlsafe(48),
        "CONTEXTGW_ADMIN_TOKEN": secrets.token_urlsafe(32),
    }


class Server:
    """`contextgw serve` on a free port. In `env`, None unsets a variable."""

    popen = subprocess.Popen
    run_to_end = staticmethod(partial(subprocess.run, capture_output=True, text=True))

    def __init__(self, data_dir, *arguments, env=None, jobs=False, program=CONTEXTGW):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.program = program
        self.arguments = [*arguments, *([] if jobs else ["--no-jobs"])]
        self.env = {
            "CONTEXTGW_DATA_DIR": data_dir,
            "CONTEXTGW_ADMIN_TOKEN": secrets.token_urlsafe(32),
            "PYTHONUNBUFFERED": "1",
            **(env or {}),
        }
        self.data_dir = Path(self.env["CONTEXTGW_DATA_DIR"])
        self.admin = Admin(self.url, self.env["CONTEXTGW_ADMIN_TOKEN"])
        self.process = None

    @property
    def output(self):
        """What the latest start has printed."""
        return self.process.output if self.process else ""

    def start(self):
        self.data_dir.mkdir(parents=True, exist_ok=True)
        # SIGINT stops it like SIGTERM, but without lingering for a proxy.
        self.process = self.spawn(
            "serve", "--port", self.port, *self.arguments, stop_signal=signal.SIGINT
        )
        self.process.wait_until(lambda: is_listening(self.port) and self.is_ready())
        return self

    def spawn(self, *arguments, **options):
        """Start a `contextgw` command on this server's data, and leave it running."""
        command, env = [self.program, *arguments], clean_env(**self.env)
        return Process(command, popen=self.popen, env=env, cwd=self.data_dir, **options)

    def stop(self):
        if self.process:
            self.process.stop()

    def restart(self, **env):
        """Start again on the same port and data, with these variables changed."""
        self.stop()
        self.env |= env
        return self.start()

    def is_ready(self):
        try:
            return http.get(f"{self.url}/health/readiness").status_code == 200
        except httpx2.TransportError:
            return False

    def run(self, *arguments, check=True, env=None, timeout=PATIENCE, **options):
        """Run another `contextgw` command on this server's data."""
        done = self.run_to_end(
            [self.program, *map(str, arguments)],
            env=clean_env(**self.env | (env or {})),
            timeout=timeout,
            **options,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def has_written(self, secret):
        """Whether the text is, in the clear, in the output or any file of the data directory."""
        files = [path for path in self.data_dir.rglob("*") if path.is_file()]
        return secret in self.output or any(secret.encode() in path.read_bytes() for path in files)

    def create_tenant(self, name):
        """Make a tenant and return its admin's client."""
        printed = self.run("tenant", "create", name).stdout
        return Admin(self.url, printed.splitlines()[-1].strip())

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()
