"""What `doctor` and `serve` make of damaged files and of a Redis that only seems to work."""

import sqlite3
from contextlib import closing

import pytest
from redis import Redis as RedisClient

from tests.gateway_project.test_upkeep import refusal
from tests.support import data
from tests.support.quick.server import QuickServer
from tests.support.servers.services import Redis
from tests.support.servers.upstream import data_result


def failures(server, **env):
    done = server.run("doctor", env=env, check=False)
    assert done.returncode == 1, done.stdout + done.stderr
    return [line[9:] for line in done.stdout.splitlines() if line.startswith("FAILED")]


def overwrite_table(file, table):
    """Damage that opening the file does not meet."""
    with closing(sqlite3.connect(file)) as db:
        (page,) = db.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = ?", [table]
        ).fetchone()
    with file.open("r+b") as opened:
        opened.seek((page - 1) * 4096)
        opened.write(b"x" * 4096)


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    server = QuickServer(tmp_path_factory.mktemp("damage"))
    server.run("doctor")
    return server


def test_a_damaged_store_fails_the_doctor_and_is_replaced_at_the_start(stopped, upstream):
    (stopped.data_dir / "store.sqlite3").write_bytes(b"not a database" * 1000)
    (found,) = failures(stopped)
    assert found.startswith("Store default:") and "store.sqlite3 is damaged" in found

    upstream.add_tool("issues", data_result({"issues": data.issues(100_000)}))
    with stopped:
        assert "store.sqlite3 was damaged" in stopped.output
        gateway = stopped.admin.create_gateway(databaseId="default")
        gateway.add(upstream)
        assert "handle" in gateway.agent().call("up__issues")["structuredContent"]


def test_the_doctor_reads_both_files_whole_and_writes_to_redis(stopped, tmp_path):
    copy = QuickServer(tmp_path)
    for name in ("gateway.sqlite3", "store.sqlite3"):
        with closing(sqlite3.connect(stopped.data_dir / name)) as db:
            db.execute("VACUUM INTO ?", [str(tmp_path / name)])
    overwrite_table(tmp_path / "gateway.sqlite3", "django_session")
    overwrite_table(tmp_path / "store.sqlite3", "usage")

    database, store = failures(copy)
    assert "gateway.sqlite3 is damaged" in database and "store.sqlite3 is damaged" in store

    with Redis() as redis:
        RedisClient.from_url(redis.url()).execute_command("ACL SETUSER default -@scripting")
        (found,) = failures(stopped, CONTEXTGW_REDIS_URL=redis.url())
    assert found.startswith("Store default:") and "evalsha" in found


def test_a_damaged_database_stops_the_start_and_is_left_alone(tmp_path):
    (tmp_path / "gateway.sqlite3").write_bytes(damaged := b"not a database" * 1000)

    assert "restore a backup" in refusal(QuickServer(tmp_path), "serve", "--port", 0)
    assert (tmp_path / "gateway.sqlite3").read_bytes() == damaged
