"""The server that most tests use: the same code as `Server`, with less to wait for."""

import json
import tempfile
from functools import cache
from pathlib import Path

from tests.support.quick.forked import ForkedPopen, run_forked
from tests.support.server import Server, production_env

SHORT_LEASE = {
    "gateways.freshness:LEASE_SECONDS": 0.01,
    # How often an idle server looks for changes stays as it is.
    "mcp_endpoint.catalog.change_notifier:LEASE_SECONDS": 0.1,
}
CHEAP_PASSWORDS = {"django.contrib.auth.hashers:PBKDF2PasswordHasher.iterations": 1}


def overriding(constants):
    """Variables that override `{"module:NAME": value}` in a server and in its child processes."""
    return {"PYTHONPATH": Path(__file__).with_name("site"), "TEST_OVERRIDES": json.dumps(constants)}


class QuickServer(Server):
    """It and its commands are forked, with a short lease, cheap passwords and any `overrides`."""

    popen = ForkedPopen
    run_to_end = staticmethod(run_forked)

    def __init__(self, data_dir, *arguments, env=None, overrides=None, **options):
        constants = SHORT_LEASE | CHEAP_PASSWORDS | (overrides or {})
        super().__init__(data_dir, *arguments, env=overriding(constants) | (env or {}), **options)


@cache
def _migrated_template(postgres):
    url = postgres.create_database()
    with tempfile.TemporaryDirectory() as folder:
        env = {"CONTEXTGW_DATABASE_URL": url, "CONTEXTGW_SECRET_KEY": "template" * 6}
        QuickServer(folder, env=env).run("migrate")
    return url.rpartition("/")[2]


def migrated_env(postgres, redis):
    """Like `production_env`, with a copy of a database that has been migrated."""
    return production_env(postgres, redis, f"TEMPLATE {_migrated_template(postgres)}")
