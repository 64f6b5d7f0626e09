"""A private Redis with sample records, for the demo's Context Surface. It needs redis-server."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from typing import Any

from gateway_project.supervisor import SupervisedProcess, end_with_supervisor

DATABASE_ID = "demo-records"
START_SECONDS = 20
SUPPLIERS = {"north": "Norway", "harbour": "Portugal", "summit": "Japan"}
GOODS = {
    "kettle": ("kitchen", "Boils water quickly and switches itself off"),
    "skillet": ("kitchen", "A heavy pan for searing and baking"),
    "lamp": ("office", "Warm light with a dimmer, for reading"),
    "chair": ("office", "Adjustable back support for long days"),
    "tent": ("outdoor", "Sleeps two and stays dry in a storm"),
    "lantern": ("outdoor", "Rechargeable light for camping"),
}


def field(name: str, kind: str, index: str) -> dict[str, Any]:
    indexed = {"name": name, "type": kind, "redis_indices": [{"type": index}]}
    return indexed | ({"is_key_component": True} if name == "id" else {})


MODEL = {
    "entities": [
        {
            "name": "Product",
            "description": "Goods that the shop sells.",
            "fields": [
                *(field(name, "str", "tag") for name in ("id", "category", "supplier_id")),
                *(field(name, "str", "text") for name in ("title", "summary")),
                field("price", "float", "numeric"),
                field("stock", "int", "numeric"),
            ],
            "relationships": [
                {"name": "supplied_by", "target": "Supplier", "source_field": "supplier_id"}
            ],
        },
        {"name": "Supplier", "fields": [field(name, "str", "tag") for name in ("id", "country")]},
    ]
}


def sample_records() -> dict[str, str]:
    records: dict[str, Any] = {
        f"supplier:{name}": {"id": name, "country": country} for name, country in SUPPLIERS.items()
    }
    variants = product(GOODS, ("Red", "Green", "Blue", "Black", "White"), SUPPLIERS)
    for number, (good, colour, supplier) in enumerate(variants, 1):
        records[f"product:{number}"] = {
            "id": str(number),
            "title": f"{colour} {good}",
            "category": GOODS[good][0],
            "summary": GOODS[good][1],
            "supplier_id": supplier,
            "price": 9.5 + number * 37 % 120,
            "stock": number * 13 % 40,
        }
    return {key: json.dumps(record) for key, record in records.items()}


def start_sample_redis(stack: ExitStack) -> bool:
    """Start it and add it to this run's registry of databases. False if none is installed."""
    from django.conf import settings

    from gateway_project.environment import redis_cache

    if not (program := shutil.which("redis-server") or shutil.which("valkey-server")):
        return False
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="contextgw-demo-"))
    socket_path = f"{folder}/redis"
    stack.callback(SupervisedProcess("demo Redis", [__name__, program, socket_path]).stop)
    url = settings.GATEWAY_DATABASES[DATABASE_ID] = f"unix://{socket_path}"
    settings.CACHES[DATABASE_ID] = redis_cache(url)
    # For the job worker and any further web workers, which start after this.
    os.environ["CONTEXTGW_DATABASES"] = (
        f"{os.environ.get('CONTEXTGW_DATABASES', '')},{DATABASE_ID}={url}"
    )
    return fill(socket_path)


def fill(socket_path: str) -> bool:
    from redis import ConnectionError, Redis

    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        with suppress(ConnectionError), Redis.from_url(f"unix://{socket_path}") as client:
            return bool(client.mset(sample_records()))
        time.sleep(0.05)
    return False


if __name__ == "__main__":
    end_with_supervisor()
    _, program, path = sys.argv
    options = ["--port", "0", "--unixsocket", path, "--save", "", "--dir", str(Path(path).parent)]
    subprocess.run([program, *options], stdout=subprocess.DEVNULL, check=False)
