"""RedisJSON documents as a Surface's records, on Apache Kvrocks, which has that type built in."""

import json

from redis import Redis

from tests.drills.deployment import Listener, find_or_install
from tests.support.clients.surfaces import Surface, entity, field, store, tags
from tests.support.processes import eventually
from tests.support.server import Server


class Kvrocks(Listener):
    def command(self):
        program = find_or_install("kvrocks", package="kvrocks")
        return [program, "--bind", "127.0.0.1", "--port", self.port, "--dir", "."]


def test_json_documents_are_read_like_other_records(tmp_path):
    with Kvrocks() as source, Redis("127.0.0.1", source.port, protocol=2) as records:
        document = {"id": "a", "state": "open"}
        records.execute_command("JSON.SET", "ticket:a", "$", json.dumps(document))
        store(records, {"ticket:b": {"id": "b", "state": "open"}})
        databases = {"CONTEXTGW_DATABASES": f"records=redis://127.0.0.1:{source.port}"}
        with Server(tmp_path, env=databases, jobs=True) as server:
            ticket = entity("Ticket", "ticket:{id}", field("state", "str", "tag"))
            surface = Surface(server.admin.create_gateway(), ticket).wait(records=2)

            def open_tickets():
                return surface.ids("filter_ticket", tag_conditions=tags(state="open"))

            assert open_tickets() == ["a", "b"]
            assert document.items() <= surface.ask("get_ticket_by_id", id="a").items()
            records.execute_command("JSON.SET", "ticket:a", "$.state", '"closed"')
            eventually(lambda: open_tickets() == ["b"])
