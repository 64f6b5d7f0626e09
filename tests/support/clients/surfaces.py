"""Data models in a few words, and a Surface as its owner and an agent see it."""

import json

from tests.support.clients.agent import text
from tests.support.processes import eventually


def field(name, type="str", index=None, **members):
    index = {"type": index} if isinstance(index, str) else index
    return {"name": name, "type": type, **({"redis_indices": [index]} if index else {}), **members}


def entity(name, template, *fields, **members):
    key = field("id", is_key_component=True)
    return {"name": name, "redis_key_template": template, "fields": [key, *fields], **members}


def tags(**values):
    return [{"field": name, "value": value} for name, value in values.items()]


def store(client, records):
    """Write records, by key, as JSON strings."""
    client.mset({key: json.dumps(record) for key, record in records.items()})


class Surface:
    def __init__(self, gateway, *entities, database="records", name="data", **members):
        self.gateway = gateway
        self.name = name
        settings = {"databaseId": database, "dataModel": {"entities": list(entities)}}
        self.upstream = gateway.create_upstream(
            name=name, kind="CONTEXT_SURFACE", contextSurface=settings, **members
        )
        self.agent = gateway.agent()

    def index(self):
        return self.upstream.reload()["contextSurface"]["index"]

    def wait(self, timeout=60, **expected):
        """Until the index's status holds these members, and by default is READY."""
        expected = {"state": "READY", **expected}
        try:
            eventually(lambda: expected.items() <= self.index().items(), timeout)
        except TimeoutError:
            raise TimeoutError(f"{self.index()} never became {expected}") from None
        return self

    def remodel(self, *entities):
        self.upstream.change(contextSurface={"dataModel": {"entities": list(entities)}})

    def call(self, tool, /, **arguments):
        return self.agent.call(f"{self.name}__{tool}", arguments)

    def ask(self, tool, /, **arguments):
        return json.loads(text(self.call(tool, **arguments)))

    def ids(self, tool, /, **arguments):
        return [record["id"] for record in self.ask(tool, **arguments)["results"]]

    def hold(self, tool, /, **arguments):
        """The stub of the tool's result, held as a handle."""
        call = {"name": f"{self.name}__{tool}", "toolArgs": arguments}
        return json.loads(text(self.agent.call("run_tool_as_handle", call)))
