import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.clients.agent import messages, text
from tests.support.processes import eventually
from tests.support.protocol import LEGACY, MODERN
from tests.support.servers.upstream import text_result

ERAS = (MODERN, LEGACY)


class Job:
    """A tool that reports one step, then works until it is finished or hung up on."""

    def __init__(self, gateway, upstream):
        self.upstream = upstream
        self.finish, self.hung_up = threading.Event(), threading.Event()
        upstream.add_tool("job", self)
        self.added = gateway.add(upstream)

    def __call__(self, request):
        if "progressToken" in request.meta:
            request.progress(1, total=2, message="Half way")
        eventually(lambda: self.finish.is_set() or request.has_hung_up(), timeout=60)
        if not self.finish.is_set():
            self.hung_up.set()
        return text_result("done")

    def was_cancelled(self):
        if self.upstream.version == MODERN:
            return self.hung_up.is_set()
        notices = self.upstream.received("notifications/cancelled")
        return [notice.params["requestId"] for notice in notices] == [
            self.upstream.received()[0].id
        ]


def job_call(agent, **meta):
    return agent.message("tools/call", {"name": "up__job", "_meta": meta})


@pytest.fixture(params=["server", "daphne_server"])
def gateway(request):
    return request.getfixturevalue(request.param).admin.create_gateway()


@pytest.mark.parametrize(("client_era", "upstream_era"), [ERAS, ERAS[::-1]])
def test_progress_arrives_while_the_tool_runs(gateway, start_upstream, client_era, upstream_era):
    job, agent = Job(gateway, start_upstream(upstream_era)), gateway.agent(client_era)

    with agent.stream(job_call(agent, progressToken="mine")) as response:
        incoming = messages(response)
        progress = next(incoming)
        job.finish.set()
        [answer] = incoming

    assert progress["method"] == "notifications/progress"
    assert progress["params"] == {
        "progressToken": "mine",
        "progress": 1,
        "total": 2,
        "message": "Half way",
    }
    assert text(answer["result"]) == "done"
    assert job.upstream.received()[0].meta["progressToken"] != "mine"


def test_only_rising_progress_of_this_call_is_relayed(admin, upstream):
    def erratic(request):
        if "progressToken" in request.meta:
            for step in (1, 1, 0, 3):
                request.progress(step)
        request.event(
            {"method": "notifications/progress", "params": {"progressToken": "x", "progress": 9}}
        )
        return text_result("done")

    upstream.add_tool("job", erratic)
    gateway = admin.create_gateway()
    gateway.add(upstream)
    agent = gateway.agent()

    *progress, _ = messages(agent.post(job_call(agent, progressToken=0)))
    [unasked] = messages(agent.post(job_call(agent)))

    assert [one["params"] for one in progress] == [
        {"progressToken": 0, "progress": 1},
        {"progressToken": 0, "progress": 3},
    ]
    assert text(unasked["result"]) == "done"


@pytest.mark.parametrize("upstream_era", ERAS)
def test_a_modern_client_cancels_by_hanging_up(gateway, start_upstream, upstream_era):
    job, agent = Job(gateway, start_upstream(upstream_era)), gateway.agent()

    with agent.stream(job_call(agent, progressToken=1)) as response:
        next(messages(response))

    eventually(job.was_cancelled)


def test_hanging_up_before_any_answer_cancels_too(gateway, upstream):
    job, agent = Job(gateway, upstream), gateway.agent()

    with pytest.raises(httpx2.ReadTimeout):
        agent.post(job_call(agent), timeout=httpx2.Timeout(30, read=1))

    eventually(lambda: job.was_cancelled() or not upstream.received())


def test_a_legacy_client_that_hangs_up_has_not_cancelled(gateway, upstream):
    job, agent = Job(gateway, upstream), gateway.agent(LEGACY)

    with agent.stream(job_call(agent, progressToken=1)) as response:
        next(messages(response))

    assert not job.hung_up.wait(0.5)


@pytest.mark.parametrize("upstream_era", ERAS)
def test_a_legacy_client_cancels_by_notice(gateway, start_upstream, upstream_era):
    job, agent = Job(gateway, start_upstream(upstream_era)), gateway.agent(LEGACY)
    call = job_call(agent)

    with ThreadPoolExecutor(1) as pool:
        response = pool.submit(agent.post, call)
        job.upstream.wait_for()
        agent.notify("notifications/cancelled", {"requestId": call["id"]})
        eventually(job.was_cancelled)

    assert list(messages(response.result())) == []


def test_a_notice_cannot_cancel_another_sessions_call(admin, upstream):
    gateway = admin.create_gateway()
    job, agent, other = Job(gateway, upstream), gateway.agent(LEGACY), gateway.agent(LEGACY)
    call = job_call(agent, progressToken=1)

    with agent.stream(call) as response:
        incoming = messages(response)
        next(incoming)
        other.notify("notifications/cancelled", {"requestId": call["id"]})
        assert not job.hung_up.wait(0.3)
        job.finish.set()

        assert text(next(incoming)["result"]) == "done"


def test_a_call_that_times_out_is_cancelled_upstream(admin, start_upstream):
    gateway = admin.create_gateway()
    job = Job(gateway, start_upstream(LEGACY))
    job.added.change(timeoutSeconds=1)

    assert gateway.agent().call("up__job")["isError"] is True
    eventually(job.was_cancelled)


def test_a_notice_to_one_replica_cancels_a_call_on_another(replicas, upstream):
    first, second = replicas
    gateway = first.admin.create_gateway()
    job, agent = Job(gateway, upstream), gateway.agent(LEGACY)
    call = job_call(agent, progressToken=1)

    with agent.stream(call) as response:
        incoming = messages(response)
        next(incoming)
        agent.url = gateway.endpoint(second)
        agent.notify("notifications/cancelled", {"requestId": call["id"]})

        eventually(job.was_cancelled)
        assert list(incoming) == []
