import json
import struct

import pytest
from redis import Redis as Client
from redis import RedisError

from tests.support.clients.surfaces import store
from tests.support.processes import eventually, free_port
from tests.support.servers.services import Redis
from upstreams.surfaces.datamodel.records import to_record
from upstreams.surfaces.datamodel.validation import parse_model
from upstreams.surfaces.redis.client import RedisSource, failure_of
from upstreams.surfaces.redis.entity_proposal import propose_entity


def summary(proposed):
    return {
        each["name"]: (each["type"], each.get("redis_indices", [{}])[0].get("type"))
        for each in proposed["fields"]
    }


def test_a_proposal_from_json_types_and_indexes_each_field(source, records):
    for n in range(30):
        item = {
            "sku": f"s{n}",
            "title": f"Kettle {n}",
            "brand": "Acme",
            "price": 10 if n else 9.5,
            "stock": "lots" if n == 7 else n,
            "live": True,
            "labels": ["a"] * n,
            "added_at": 1_700_000_000,
            "size": {"w": 1},
            "not a name": 1,
        }
        store(records, {f"shop:item:s{n}": item, f"shop:items_sold:{n}": {"other": 1}})

    proposed = propose_entity(RedisSource(source.url()), "shop:item")

    assert (proposed["name"], proposed["redis_key_template"]) == ("ShopItem", "shop:item:{sku}")
    assert summary(proposed) == {
        "sku": ("str", "tag"),
        "title": ("str", "text"),
        "brand": ("str", "tag"),
        "price": ("float", "numeric"),
        "stock": ("int", "numeric"),
        "live": ("bool", "tag"),
        "labels": ("list[str]", "tag"),
        "added_at": ("timestamp", "numeric"),
        "size": ("any", None),
    }
    assert propose_entity(RedisSource(source.url()), "nothing:*") is None


def test_the_hashes_that_were_sampled_fit_their_proposal(source, records):
    vector = struct.pack("<16f", *range(16))
    for n, code in enumerate(["007", "12"]):
        members = {
            "age": n + 30,
            "code": code,
            "team_id": 5,
            "vip": "true",
            "face": vector,
            "gap": "",
        }
        records.hset(f"user:{n}", mapping=members | {"blob": b"\xff"})

    proposed = propose_entity(RedisSource(source.url()), "user:*")

    shape = parse_model({"entities": [proposed]})["User"].shape
    expected = {"age": 30, "code": "007", "team_id": "5", "vip": True, "face": vector}
    assert shape.is_hash and to_record(shape, records.hgetall("user:0")) == expected


SECRET = {
    **dict.fromkeys(["password_hash", "passwordHash", "PASSWD", "hashed_pw", "userpassword"], "x"),
    **dict.fromkeys(["APIKey", "api_key_2", "refreshToken", "client_secret", "totp", "salt"], "x"),
    **dict.fromkeys(["deploy_key", "stripe_key", "pepper", "github_pat"], "x9Yz"),
    "maps": "key AIza" + "a1" * 17 + "b",
    "pin": 1234,
    "recovery_codes": ["a", "b"],
    "settings": {"mail": [{"smtp-password": "x"}]},
    "extra": '{"oauth": {"access_token": "x"}}',
    "stored": "$2b$12$" + "a" * 53,
    "link": "postgres://app:hunter2@db/shop",
    "note": "use sk_live_" + "a1" * 12,
    "opaque": "aB3" * 14,
}
HARMLESS = {
    **dict.fromkeys(["author", "passenger", "compass", "shipping", "secretary", "geohash"], "x"),
    **dict.fromkeys(["max_tokens", "token_count", "password_changed_at"], 7),
    **dict.fromkeys(["key", "sort_key", "tokenizer", "issue_key"], "x"),
    "has_password": True,
    "uuid": "0b9d6f0e-5c1a-4c57-9d43-6f2f5a1b7c11",
    "page": "https://example.com/a?b=c",
    "address": {"city": "Leeds"},
}


@pytest.mark.parametrize("as_hash", [False, True])
def test_fields_that_look_secret_by_name_or_value_are_set_apart(source, records, as_hash):
    record = SECRET | HARMLESS
    if as_hash:
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in record.items()}
        records.hset("user:1", mapping=texts)
    else:
        store(records, {"user:1": record})

    proposed = propose_entity(RedisSource(source.url()), "user:")

    assert set(summary(proposed)) == {"id", *HARMLESS}
    assert {each["name"] for each in proposed["secret_fields"]} == set(SECRET)


def test_sub_keys_add_nothing_to_a_proposal(source, records):
    for n in range(20):
        store(records, {f"user:{n}": {"name": "Ann"}, f"user:{n}:prefs": {"theme": "dark"}})

    assert set(summary(propose_entity(RedisSource(source.url()), "user"))) == {"id", "name"}


def test_a_node_of_a_cluster_is_refused():
    with Redis("--cluster-enabled", "yes", "--cluster-port", free_port()) as node:
        with Client("127.0.0.1", node.port) as client:
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
            eventually(lambda: client.cluster("INFO")["cluster_state"] == "ok")
        with pytest.raises(RedisError) as refusal:
            RedisSource(node.url()).check("user:")
    assert "is a cluster" in failure_of(refusal.value)[1]
