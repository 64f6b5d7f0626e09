"""Two replicas behind nginx, on PostgreSQL, Redis and SeaweedFS, all on loopback."""

import json
import secrets
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.clients.admin import Admin
from tests.support.outside import ROOT, TOOLS, run
from tests.support.processes import Process, clean_env, free_port, is_listening
from tests.support.server import Server, production_env
from tests.support.servers.services import Postgres, Redis, Service, find_program

BUCKET = "drills"


class Listener(Service):
    """A service that is ready once it listens."""

    def start(self):
        self.process = Process(self.command(), cwd=self.folder, env=clean_env())
        self.process.wait_until(lambda: is_listening(self.port))

    @property
    def origin(self):
        return f"http://127.0.0.1:{self.port}"


class Upstream(Listener):
    def command(self):
        return [sys.executable, "-m", "tests.drills.upstream", self.port, "ledger"]

    def payments(self):
        """How often `pay` has run with each text."""
        return Counter((self.folder / "ledger").read_text().split())


class Nginx(Listener):
    """deploy/nginx.conf, with only its addresses and folders changed."""

    replicas = ()

    def command(self):
        folders = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        changes = {
            "listen 8080": f"listen 127.0.0.1:{self.port}",
            "http {": "http {" + "".join(f"{name}_temp_path {name};" for name in folders),
            "gateway-1:8000": f"127.0.0.1:{self.replicas[0].port}",
            "gateway-2:8000": f"127.0.0.1:{self.replicas[1].port}",
        }
        text = (ROOT / "deploy/nginx.conf").read_text()
        for old, new in changes.items():
            assert old in text, f"deploy/nginx.conf no longer has {old}"
            text = text.replace(old, new)
        self.folder.chmod(0o755)  # started by root, its workers are another user's
        (self.folder / "nginx.conf").write_text(text)
        program = find_program("nginx", folders=["usr/sbin"])
        own = ["-p", self.folder, "-e", "stderr", "-g", "daemon off; pid nginx.pid;"]
        return [program, *own, "-c", "nginx.conf"]


class ObjectStore(Listener):
    """SeaweedFS's S3 gateway, which checks signatures."""

    secret = secrets.token_hex(16)

    def command(self):
        keys = [{"accessKey": "drills", "secretKey": self.secret}]
        identity = {
            "name": "drills",
            "credentials": keys,
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("master", "volume", "filer")
        ports = [f"-{part}.port{kind}={free_port()}" for part in parts for kind in ("", ".grpc")]
        s3 = [f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
        local = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=."]
        small = ["-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=0", "-master.peers=none"]
        weed = find_or_install("weed", package="seaweedfs")
        return [weed, "server", "-s3", "-s3.config=s3.json", *local, *small, *ports, *s3]

    def start(self):
        super().start()
        self.client = boto3.client(
            "s3",
            endpoint_url=self.origin,
            region_name="us-east-1",
            aws_access_key_id="drills",
            aws_secret_access_key=self.secret,
            config=Config(proxies={}),
        )
        self.process.wait_until(self._takes_writes)

    def stop(self):
        self.process.kill()  # it takes 10 s to stop, and its data is thrown away

    def _takes_writes(self):
        with suppress(BotoCoreError, ClientError):
            self.client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            return self.client.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")

    def holds(self, prefix):
        return "Contents" in self.client.list_objects_v2(Bucket=BUCKET, Prefix=prefix)

    @property
    def url(self):
        return (
            f"s3://drills:{self.secret}@{BUCKET}?endpoint_url={self.origin}&region_name=us-east-1"
        )


def find_or_install(program, *, package):
    installed = TOOLS / package / "bin" / program
    if found := shutil.which(program) or shutil.which(installed):
        return found
    if not shutil.which("micromamba"):
        raise FileNotFoundError(f"Put `{program}` on PATH, or micromamba to install it")
    run("micromamba", "create", "-y", "-p", TOOLS / package, "-c", "conda-forge", package)
    return installed


class Deployment(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.job_workers_killed_at = 0
        self.folder = folder
        self.repos = folder / "repos"

    def start(self):
        services = Postgres(fsync="on"), Redis(), ObjectStore(), Upstream()
        self.postgres, self.redis, self.objects, self.upstream = self._enter_together(services)
        self.nginx = Nginx()
        self.env = production_env(self.postgres, self.redis) | {
            "CONTEXTGW_STORAGE_URL": self.objects.url,
            "CONTEXTGW_PUBLIC_URL": self.nginx.origin,
            "CONTEXTGW_REPO_ROOTS": self.repos,
        }
        # On an empty database, each with a disk of its own. The first has two web workers.
        self.replicas = self.nginx.replicas = self._enter_together(
            Server(self.folder / f"replica-{number}", *arguments, env=self.env, jobs=True)
            for number, arguments in enumerate([("--workers", 2), ()], 1)
        )
        self.enter_context(self.nginx)
        self.admin = Admin(self.nginx.origin, self.env["CONTEXTGW_ADMIN_TOKEN"])
        return self

    def _enter_together(self, parts):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self.enter_context, parts))

    def create_gateway(self, **settings):
        """With the drills' tools under `up`, and under `old` in the earlier protocol era."""
        gateway = self.admin.create_gateway()
        for name, path in (("up", "small"), ("old", "legacy")):
            mcp = {"endpoint": f"{self.upstream.origin}/{path}"}
            created = gateway.create_upstream(name=name, kind="MCP", mcp=mcp, **settings)
            assert "initialCatalogFailure" not in created, created
        return gateway
