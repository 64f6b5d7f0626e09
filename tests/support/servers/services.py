"""Throwaway PostgreSQL and Redis servers on loopback."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.processes import Process, free_port

# Debian and Homebrew keep PostgreSQL's server programs off PATH.
POSTGRES_FOLDERS = ("usr/lib/postgresql/*/bin", "*/*/opt/postgresql*/bin")


def find_program(*names, folders=()):
    extra = [str(path) for pattern in folders for path in sorted(Path("/").glob(pattern))[::-1]]
    search_path = os.pathsep.join([os.environ["PATH"], *extra])
    for name in names:
        if found := shutil.which(name, path=search_path):
            return Path(found)
    raise FileNotFoundError(f"{names[0]} is not installed; run scripts/install-test-packages")


class Service:
    """Runs inside `with`. `stop()` and `start()` stage an outage on the same port."""

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="contextgw-service-"))

    def stop(self):
        self.process.stop()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)


class Postgres(Service):
    def __init__(self, **settings):
        super().__init__()
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "off",
            "max_connections": 300,
            **settings,
        }
        self._initdb = find_program("initdb", folders=POSTGRES_FOLDERS).resolve()
        self._options = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(self.folder, "nobody")
            self._options["user"] = "nobody"
        subprocess.run(
            [self._initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "-N"],
            check=True,
            stdout=subprocess.DEVNULL,
            **self._options,
        )

    def start(self):
        flags = [f"--{name}={value}" for name, value in self.settings.items()]
        command = [self._initdb.with_name("postgres"), "-D", "data", *flags]
        self.process = Process(command, stop_signal=signal.SIGINT, **self._options)
        self.process.wait_until(lambda: "ready to accept connections" in self.process.output)

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def create_database(self, options=""):
        """Make an empty database and return its URL."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)


class Redis(Service):
    def __init__(self, *arguments):
        super().__init__()
        self._arguments = arguments
        self._last_database = 0

    def start(self):
        program = find_program("redis-server", "valkey-server")
        flags = ["--bind", "127.0.0.1", "--port", self.port, "--save", "", "--databases", 256]
        self.process = Process([program, *flags, *self._arguments], cwd=self.folder)
        self.process.wait_until(lambda: "Ready to accept connections" in self.process.output)

    def url(self, database=0):
        return f"redis://127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """The URL of a database that nobody else has been given."""
        self._last_database += 1
        return self.url(self._last_database)
