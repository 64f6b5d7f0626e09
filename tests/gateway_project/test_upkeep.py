"""Backup, restore, moving to PostgreSQL, rotating the secret key, and the doctor."""

import json
import re
import zipfile

import pytest
from redis import Redis as RedisClient

from tests.support.clients.agent import text
from tests.support.clients.http import expect
from tests.support.outside import ROOT
from tests.support.processes import eventually, free_port
from tests.support.quick.server import QuickServer
from tests.support.server import production_env
from tests.support.servers.services import Redis

BEARER = {"authentication": {"methods": [{"bearer": {"value": "upstream-secret"}}]}}


def refusal(server, *arguments, **options):
    done = server.run(*arguments, check=False, **options)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def canonical(line):
    return json.dumps(json.loads(line), sort_keys=True)


def tables(backup):
    with zipfile.ZipFile(backup) as archive:
        names = [name for name in archive.namelist() if name != "manifest.json"]
        return {name: sorted(map(canonical, archive.read(name).splitlines())) for name in names}


@pytest.fixture(scope="module")
def embedded(start_module_server, start_module_upstream, tmp_path_factory):
    """A running server with something of everything, and its backup."""
    server, upstream = start_module_server(), start_module_upstream()
    gateway = server.admin.create_gateway("Ünïcode")
    gateway.add(upstream, mcp=BEARER, toolPolicies={"echo": {"cache": {"ttlSeconds": 5}}})
    gateway.agent().call("up__echo")
    eventually(lambda: server.admin.items(f"{gateway.path}/calls"))
    (server.data_dir / "storage/repocontext/a").mkdir(parents=True)
    (server.data_dir / "storage/repocontext/a/blob.json").write_text("{}")
    backup = tmp_path_factory.mktemp("backups") / "backup.zip"
    server.run("backup", backup)
    return server, gateway, upstream, backup


def test_an_embedded_gateway_moves_to_postgresql_whole(embedded, postgres, redis, tmp_path):
    old, gateway, upstream, backup = embedded
    key = (old.data_dir / "secret-key").read_text()
    moved = QuickServer(tmp_path / "data", env=production_env(postgres, redis))
    assert "another secret key" in refusal(moved, "restore", backup)

    moved.env["CONTEXTGW_SECRET_KEY"] = key
    moved.run("restore", backup)
    moved.run("backup", tmp_path / "again.zip")

    assert tables(tmp_path / "again.zip") == tables(backup)
    with moved:
        assert text(gateway.agent(server=moved).call("up__echo", n=1)) == '{"n": 1}'
        assert upstream.received()[-1].headers["Authorization"] == "Bearer upstream-secret"
        assert expect(moved.admin.get(gateway.path), 200)["revision"] == gateway["revision"]
        moved.create_tenant("newcomer")  # numbering goes on after the restored rows


def test_a_backup_is_private_and_holds_no_secret_in_the_clear(embedded):
    _, gateway, _, backup = embedded

    assert backup.stat().st_mode & 0o077 == 0
    assert not any(s in str(tables(backup)) for s in ("upstream-secret", gateway.token))


def test_nothing_is_overwritten_and_a_damaged_backup_is_refused(embedded, tmp_path):
    server, _, _, backup = embedded
    cut = tmp_path / "cut.zip"
    cut.write_bytes(backup.read_bytes()[:-100])

    assert "exists already" in refusal(server, "backup", backup)
    assert "empty one" in refusal(server, "restore", backup)
    assert "damaged" in refusal(QuickServer(tmp_path / "data"), "restore", cut)


def test_the_secret_key_can_be_replaced(start_server, upstream):
    server = start_server(env={"CONTEXTGW_SECRET_KEY": "old"})
    gateway = server.admin.create_gateway()
    added = gateway.add(upstream, mcp=BEARER)

    server.restart(CONTEXTGW_SECRET_KEY="new", CONTEXTGW_SECRET_KEY_FALLBACKS="old")
    gateway.add(upstream, "under_the_new_key", mcp=BEARER)
    without_old = {"CONTEXTGW_SECRET_KEY_FALLBACKS": None}
    assert added.id in refusal(server, "reencrypt", env=without_old)

    assert "run `contextgw reencrypt`" in server.run("doctor").stdout
    assert "Moved 1 " in server.run("reencrypt").stdout

    assert "all under the current key" in server.run("doctor", env=without_old).stdout
    text(gateway.agent().call("up__echo"))
    assert upstream.received()[-1].headers["Authorization"] == "Bearer upstream-secret"


def test_the_doctor_names_each_thing_that_is_wrong(embedded):
    server = embedded[0]
    healthy = server.run("doctor", "--upstreams").stdout
    assert {line.split()[0] for line in healthy.splitlines()} == {"ok"}
    assert "Ünïcode / up: 1 tool\n" in healthy

    env = {
        "CONTEXTGW_REDIS_URL": f"redis://:hunter2@127.0.0.1:{free_port()}",
        "CONTEXTGW_SECRET_KEY": "another",
    }
    ill = server.run("doctor", env=env, check=False)

    failed = [line[9:].partition(":")[0] for line in ill.stdout.splitlines() if "FAILED" in line]
    assert (ill.returncode, failed) == (1, ["Store default", "Stored secrets"])
    assert "hunter2" not in ill.stdout
    assert "warning  Secret key: under 32 characters" in ill.stdout


def test_a_redis_user_with_only_a_surfaces_rights_counts_as_healthy(start_server):
    manual = (ROOT / "docs/context-surfaces.md").read_text()
    with Redis() as redis:
        client = RedisClient.from_url(redis.url())
        client.execute_command(*re.search("^ACL SETUSER .*", manual, re.MULTILINE)[0].split())
        url = redis.url().replace("//", "//reader:secret@")
        server = start_server(env={"CONTEXTGW_DATABASES": f"shop={url}"})

        assert "ok       Redis shop: answers" in server.run("doctor").stdout
        for purpose, eligible in {"CONTEXT_SURFACE": True, "GATEWAY": False}.items():
            shop = server.admin.items("/databases", purpose=purpose)[1]
            assert (shop["ready"], shop["eligible"]) == (True, eligible)
