"""Watched repos, through the REST control plane."""

import time
from itertools import count

from tests.support.clients.admin import Resource
from tests.support.clients.http import expect

_numbers = count(1)


class Watched(Resource):
    @property
    def slug(self):
        return self["slug"]

    def queue(self, **body):
        return expect(self.admin.post(f"{self.path}/gathers", body), 202)["number"]

    def gather_record(self, number):
        return expect(self.admin.get(f"{self.path}/gathers/{number}"), 200)

    def finished(self, number, timeout=60, interval=0.05):
        """Wait for a gather to end, and return its record."""

        deadline = time.monotonic() + timeout
        while (record := self.gather_record(number))["status"] in ("QUEUED", "RUNNING"):
            assert time.monotonic() < deadline, record
            time.sleep(interval)
        return record

    def gather(self, **body):
        return self.finished(self.queue(**body))

    def context(self, **params):
        return expect(self.admin.get(f"{self.path}/context", params=params), 200)


def watch(admin, source, **members):
    """Register a repo, without waiting for its first gather."""
    body = {"slug": f"repo-{next(_numbers)}", "source": str(source), **members}
    created = expect(admin.post("/repos", body), 201)
    return Watched(admin, "/repos", created["repoId"], created)


def repo_gateway(admin, **settings):
    """A new Gateway that has the repo tools under the namespace `repos`."""
    gateway = admin.create_gateway()
    gateway.repos = gateway.create_upstream(name="repos", kind="REPO_CONTEXT", **settings)
    return gateway
