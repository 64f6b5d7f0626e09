"""A damaged local store is replaced, since it holds nothing that must last."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from gateways.core.stores import StoreError
from gateways.core.stores.local import LocalStore
from gateways.core.stores.sqlite_file import Damaged
from tests.gateways.core.test_stores import ROOMY, put

PAGE = 4096
VALUE = b"v" * 50_000


def noise(size):
    return random.Random(size).randbytes(size)


DAMAGE = {
    "overwritten": lambda data: noise(len(data)),
    "all but the first page": lambda data: data[:PAGE] + noise(len(data) - PAGE),
    "its schema": lambda data: data.replace(b"CREATE TABLE", b"CREATE \xff\xfe\xfd\xfc\xfb"),
    "cut short": lambda data: data[: 2 * PAGE],
}


@pytest.fixture
async def path(tmp_path):
    """A store with one entry, which no process has open."""
    await put(LocalStore(tmp_path / "first.sqlite3"), "old", ROOMY, VALUE)
    with closing(sqlite3.connect(tmp_path / "first.sqlite3")) as db:
        db.execute("VACUUM INTO ?", [str(tmp_path / "store.sqlite3")])
    return tmp_path / "store.sqlite3"


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_store_damaged_before_the_start_is_replaced(path, damage, caplog):
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    store = LocalStore(path)

    await put(store, "new", ROOMY, VALUE)

    assert [await store.get(ROOMY, key) for key in ("old", "new")] == [None, VALUE]
    assert caplog.text.count("store.sqlite3 was damaged") == 1
    assert path.stat().st_mode & 0o077 == 0


async def test_a_value_damaged_in_a_sound_file_is_never_served(path):
    path.write_bytes(path.read_bytes().replace(b"v" * 100, b"w" * 100, 1))
    store = LocalStore(path)

    assert await store.get(ROOMY, "old") is None


def test_verifying_reads_the_values_too(path):
    path.write_bytes(path.read_bytes().replace(b"v" * 100, b"w" * 100, 1))

    with pytest.raises(Damaged, match="checksum"):
        LocalStore(path).verify()


async def test_a_store_from_before_checksums_is_read(path):
    with closing(sqlite3.connect(path)) as db:
        db.executescript("DROP TRIGGER checksums_removed; DROP TABLE checksums")
    store = LocalStore(path)

    store.verify()
    assert await store.get(ROOMY, "old") == VALUE


async def test_every_process_moves_to_the_replacement(path, caplog):
    finder, bystander = LocalStore(path), LocalStore(path)
    assert await finder.get(ROOMY, "old") == await bystander.get(ROOMY, "old") == VALUE
    await put(bystander, "other", ROOMY)
    # From another process, since closing a file frees all of this one's locks on it.
    overwrite = (
        "import sqlite3, sys;"
        "sqlite3.connect(sys.argv[1]).execute('PRAGMA wal_checkpoint(TRUNCATE)');"
        "open(sys.argv[1], 'r+b').write(b'x' * 200_000)"
    )
    subprocess.run([sys.executable, "-c", overwrite, path], check=True)

    await put(finder, "new", ROOMY, VALUE)
    await put(bystander, "newer", ROOMY, VALUE)

    for store in (finder, bystander, LocalStore(path)):
        assert await store.get(ROOMY, "new") == await store.get(ROOMY, "newer") == VALUE
    assert caplog.text.count("was damaged") == 1


async def test_processes_share_one_store_after_it_is_deleted(path):
    running = LocalStore(path)
    await put(running, "other", ROOMY)
    path.unlink()

    await put(LocalStore(path), "new", ROOMY, VALUE)

    assert await running.get(ROOMY, "new") == VALUE


async def test_a_store_that_cannot_be_mended_is_logged_once(tmp_path, caplog):
    (tmp_path / "store.sqlite3").mkdir()
    store = LocalStore(tmp_path / "store.sqlite3")

    for _ in range(3):
        with pytest.raises(StoreError):
            await put(store, "k")

    assert caplog.text.count("unable to open database file") == 1
