"""Binding Gateways to registered Redis databases."""

import socket

import pytest

from tests.support.clients.http import blamed, problem
from tests.support.servers.services import Redis


@pytest.fixture(scope="module")
def registry(start_module_server, redis):
    with Redis("--maxmemory-policy", "allkeys-lru") as evicting, socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        databases = {
            "Good": redis.create_database(),
            "evicting": evicting.url(),
            "dead": f"redis://:hunter2@127.0.0.1:{dead.getsockname()[1]}",
        }
        setting = ",".join(f"{name}={url}" for name, url in databases.items())
        yield start_module_server(env={"CONTEXTGW_DATABASES": setting})


def test_the_list_says_which_databases_suit_and_answer(registry):
    listed = {item["databaseId"]: item for item in registry.admin.items("/databases")}

    assert set(listed) == {"default", "good", "evicting", "dead"}
    assert listed["good"]["eligible"] and listed["good"]["ready"]
    assert not listed["evicting"]["eligible"] and not listed["dead"]["ready"]
    assert "hunter2" not in str(listed)


def test_compression_needs_a_database_that_keeps_its_keys(registry):
    gateway = registry.admin.create_gateway(databaseId="GOOD")
    insistent = {"name": "a", "databaseId": "evicting", "compression": "ENABLED"}

    assert gateway["compression"] == "ENABLED"
    assert blamed(gateway.try_change(databaseId="evicting")) == {"/compression"}
    assert blamed(registry.admin.post("/gateways", insistent)) == {"/compression"}
    problem(gateway.try_change(databaseId="dead"), 503, "service-unavailable")
    assert gateway.reload()["databaseBinding"]["databaseId"] == "good"


@pytest.mark.parametrize("database", ["evicting", "dead"])
def test_a_create_that_did_not_ask_for_compression_goes_without(registry, database):
    gateway = registry.admin.create_gateway(databaseId=database)

    assert (gateway["cache"], gateway["compression"]) == ("ENABLED", "DISABLED")


def test_other_tenants_have_only_the_default_database(registry):
    guest = registry.create_tenant("guest")

    assert [item["databaseId"] for item in guest.items("/databases")] == ["default"]
    assert blamed(guest.post("/gateways", {"name": "a", "databaseId": "good"})) == {"/databaseId"}
    assert blamed(guest.create_gateway().try_change(databaseId="good")) == {"/databaseId"}
