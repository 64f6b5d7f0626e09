"""The mixed load. Each actor works as one kind of user does, and holds the gateway to a promise."""

import itertools
import json
import random
import time
from contextlib import suppress

import httpx2

from tests.drills.traffic import Failed, answered, call, nonce, request
from tests.drills.upstream import ROWS
from tests.support.clients.admin import grant
from tests.support.clients.agent import meta, text
from tests.support.clients.repos import watch
from tests.support.protocol import MODERN
from tests.support.servers.git import GitRepo

LEGACY = "2025-11-25"


class Actor:
    def __init__(self, deployment, gateway, version=MODERN, namespace="up"):
        self.name = type(self).__name__
        self.deployment, self.admin, self.gateway = deployment, deployment.admin, gateway
        self.namespace = namespace
        self.agent = gateway.agent(version, token=gateway.create_key()["token"])
        self.agent.tools()

    def audit(self):
        pass

    def shows_recovery(self, step, moment):
        """Whether this successful step needed the deployment to work after `moment`."""
        return step.began > moment

    def each_replica(self, gateway, token):
        """Agents that bypass the proxy. A replica that is down promises nothing."""
        return [gateway.agent(token=token, server=each) for each in self.deployment.replicas]


class Payer(Actor):
    """No call runs twice, and `completion` tells the truth."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.allowed_runs = {}

    def step(self):
        payment = nonce()
        self.allowed_runs[payment] = {0, 1}
        try:
            result = call(self.agent, f"{self.namespace}__pay", text=payment)
        except Failed as failed:
            if failed.completion == "not_dispatched" or failed.outcome == "HTTP 503":
                self.allowed_runs[payment] = {0}
            elif failed.completion == "dispatched":
                self.allowed_runs[payment] = {1}
            raise
        self.allowed_runs[payment] = {1}
        assert text(result) == payment, "another caller's reply"

    def audit(self):
        runs = self.deployment.upstream.payments()
        for payment, allowed in self.allowed_runs.items():
            assert runs[payment] in allowed, f"a call ran {runs[payment]} times, not {allowed}"


class Echoer(Actor):
    """Each caller gets its own reply, though all of them number their requests alike."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.traces = []

    def step(self):
        result = call(self.agent, f"{self.namespace}__echo", text=(sent := nonce()))
        assert text(result) == sent, "another caller's reply"
        self.traces.append(meta(result, "invocation")["traceId"])


class CacheUser(Actor):
    """A cached result is the one asked for, and is not from before the cache was cleared."""

    cleared_at = 0.0
    hits = 0

    def step(self):
        if random.random() < 0.05:
            began = time.time()
            answered(self.admin.delete(f"{self.gateway.path}/cache"), 204)
            self.cleared_at = began
        result = call(self.agent, "up__look_up", text=(key := random.choice("abc")))
        answer, made_at = text(result).split()
        assert answer == key, "another call's cached result"
        assert float(made_at) > self.cleared_at, "a result from before the cache was cleared"
        self.hits += "cache" in meta(result, "invocation")

    def audit(self):
        assert self.hits, "the cache was never hit"


class HandleUser(Actor):
    """A handle gives back what was held, on any replica, and to its owner alone."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.stranger = self.gateway.agent()

    def step(self):
        sent = nonce()
        stub = call(self.agent, "run_tool_as_handle", name="up__rows", toolArgs={"text": sent})
        handle = meta(stub, "handle")["handle"]
        own_rows = f"$[?@.text=='{sent}']"
        counted = call(self.agent, "count_results", handle=handle, jsonpath=own_rows)
        assert counted["structuredContent"]["count"] == ROWS, "another caller's rows"
        try:
            call(self.stranger, "page_results", handle=handle)
            raise AssertionError("another caller read the handle")
        except Failed as refusal:
            if refusal.outcome != "unknown_handle/not_dispatched":
                raise
        call(self.agent, "release_results", handle=handle)


class BigReader(Actor):
    """An ordinary call with a large result succeeds whether or not it can be held."""

    def step(self):
        answer = json.loads(text(call(self.agent, "up__rows", text=(sent := nonce()))))
        rows = answer["preview"] if "handle" in answer else answer
        assert {row["text"] for row in rows} == {sent}, "another caller's rows"
        time.sleep(0.2)


class Revoker(Actor):
    """A new key works at once, and a revoked one never again."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.revoked = []

    def step(self):
        body = {"name": "brief", "grants": [grant(self.gateway)]}
        key = answered(self.admin.post("/v1/api-keys", body), 201).json()
        assert 401 not in self.statuses(key), "an acknowledged key was refused"
        response = self.admin.delete(f"/v1/api-keys/{key['keyId']}")
        # The proxy repeats a DELETE that a dying replica may have carried out.
        answered(response, 404 if response.status_code == 404 else 204)
        self.revoked.append(key)
        assert self.statuses(key) <= {401, 503}, "a revoked key was accepted"

    def statuses(self, key):
        found = set()
        for agent in self.each_replica(self.gateway, key["token"]):
            with suppress(httpx2.TransportError):
                found.add(agent.status())
        return found

    def audit(self):
        for key in self.revoked:
            assert self.statuses(key) == {401}, "a revoked key came back"


class Editor(Actor):
    """An acknowledged change is kept, and every replica shows it to the next request."""

    def __init__(self, deployment):
        super().__init__(deployment, deployment.admin.create_gateway(instructions="0"))
        self.numbers = itertools.count(1)
        self.acknowledged = 0
        self.created = set()

    def step(self):
        stored = answered(self.admin.get(self.gateway.path), 200).json()
        assert int(stored["instructions"]) >= self.acknowledged, "an acknowledged change was lost"
        number = next(self.numbers)
        change = {"expectedRevision": stored["revision"], "instructions": str(number)}
        answered(self.admin.patch(self.gateway.path, change), 200)
        self.acknowledged = number
        for agent in self.each_replica(self.gateway, self.agent.token):
            with suppress(httpx2.TransportError):
                shown = request(agent, "server/discover")["instructions"]
                assert shown == str(number), "a replica showed what was there before a change"
        created = answered(self.admin.post("/gateways", {"name": nonce()}), 201)
        self.created.add(created.json()["gatewayId"])

    def audit(self):
        listed = {each["gatewayId"] for each in self.admin.items("/gateways", limit=200)}
        assert self.created <= listed, "an acknowledged Gateway was lost"
        assert int(self.gateway.reload()["instructions"]) >= self.acknowledged


class Pusher(Actor):
    """An acknowledged gather is carried out, with the commit that was there to gather."""

    def __init__(self, deployment, gateway):
        super().__init__(deployment, gateway)
        self.source = GitRepo(deployment.repos / nonce())
        self.ports = {}  # by commit
        self.published = self.push()
        self.repo = watch(self.admin, self.source)
        assert self.repo.finished(1)["status"] == "PUBLISHED"
        self.awaited = None

    def shows_recovery(self, step, moment):
        """A gather counts too if every job worker was killed during it, and a new one ended it."""
        taken_over = step.began < self.deployment.job_workers_killed_at < step.ended - 1
        return step.began > moment or (taken_over and step.ended > moment)

    def push(self):
        port = len(self.ports) + 1
        self.ports[self.source.commit({"Dockerfile": f"FROM alpine:3\nEXPOSE {port}\n"})] = port
        return port

    def step(self):
        gathers = f"{self.repo.path}/gathers"
        if self.awaited is None:
            port = self.push()
            self.awaited = answered(self.admin.post(gathers, {}), 202).json()["number"], port
        number, port = self.awaited
        deadline = time.monotonic() + 60
        while True:
            record = answered(self.admin.get(f"{gathers}/{number}"), 200).json()
            if record["status"] not in ("QUEUED", "RUNNING"):
                break
            assert time.monotonic() < deadline, "an acknowledged gather never ran"
            time.sleep(0.1)
        self.awaited = None
        assert record["status"] == "PUBLISHED", record
        assert self.ports[record["commit"]] == port, "a gather published an older commit"
        self.published = port

    def audit(self):
        assert self.deployment.objects.holds(f"repocontext/{self.repo.id}/")


class ViewReader(Actor):
    """No read that begins after a gather was published gets older views."""

    def __init__(self, deployment, gateway, pusher):
        super().__init__(deployment, gateway)
        self.pusher = pusher
        self.sources = set()

    def step(self):
        published = self.pusher.published
        result = call(self.agent, "repos__get_repo_context", repo=self.pusher.repo.slug)
        context = result["structuredContent"]
        port = self.pusher.ports[context["commit"]]
        assert port >= published, "a stale view"
        [shown] = context["views"]["entrypoint"]["images"][0]["ports"]
        assert str(shown).partition("/")[0] == str(port), "views of another commit"
        self.sources.add(context["source"])

    def audit(self):
        assert "hot" in self.sources, "no view was ever hot"


def cast(deployment):
    gateway = deployment.create_gateway(toolPolicies={"look_up": {"cache": {"ttlSeconds": 600}}})
    gateway.create_upstream(name="repos", kind="REPO_CONTEXT")
    eras = list(itertools.product([MODERN, LEGACY], ["up", "old"]))
    pusher = Pusher(deployment, gateway)
    return [
        *(kind(deployment, gateway, *era) for kind in (Payer, Echoer) for era in eras),
        *(kind(deployment, gateway) for kind in (CacheUser, HandleUser, BigReader, Revoker)),
        Editor(deployment),
        pusher,
        ViewReader(deployment, gateway, pusher),
    ]
