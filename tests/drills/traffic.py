"""Runs actors side by side, and keeps a journal of how each of their steps ended."""

import itertools
import secrets
import threading
import time
import traceback
from collections import Counter
from dataclasses import dataclass

import httpx2

from tests.support.clients.agent import failure, messages

PAUSE_SECONDS = 0.1  # on two busy cores, recovery times would measure the wait for one


class Failed(Exception):
    """A step that did not succeed, in a way that the client can name."""

    def __init__(self, reason, completion=None):
        super().__init__(reason)
        self.outcome = f"{reason}/{completion}" if completion else reason
        self.completion = completion


def answered(response, status):
    """The response, which has this status unless the deployment is in trouble."""
    if response.status_code in (502, 503):
        assert response.json()["status"] == response.status_code, response.text
        raise Failed(f"HTTP {response.status_code}")
    assert response.status_code == status, f"{response.status_code}: {response.text[:300]}"
    return response


def request(agent, method, params=None):
    message = agent.message(method, params)
    *_, answer = messages(answered(agent.post(message), 200))
    assert answer["id"] == message["id"] and "result" in answer, answer
    return answer["result"]


def call(agent, tool, **arguments):
    result = request(agent, "tools/call", {"name": tool, "arguments": arguments})
    if result.get("isError"):
        raise Failed(*failure(result))
    return result


def nonce():
    return secrets.token_hex(12)


@dataclass(frozen=True)
class Step:
    actor: str
    began: float
    ended: float
    outcome: str


class Traffic:
    """An actor has `step()`, and `audit()` for the end. Either asserts what must always hold."""

    def __init__(self, actors):
        self.actors = actors
        self._journals = {actor: [] for actor in actors}
        self.broken_promises = []
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._act, args=[each]) for each in actors]

    @property
    def steps(self):
        return [step for journal in self._journals.values() for step in journal]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _act(self, actor):
        while not self._stopping.wait(PAUSE_SECONDS):
            began, outcome = time.monotonic(), "ok"
            try:
                actor.step()
            except Failed as failed:
                outcome = failed.outcome
            except httpx2.TransportError:
                outcome = "no answer"
            except Exception:
                outcome = "broken promise"
                self.broken_promises.append(traceback.format_exc(limit=-2))
            self._journals[actor].append(Step(actor.name, began, time.monotonic(), outcome))

    def well_since(self, moment):
        """For each kind of actor, when the slowest finished the first step of an unbroken run of
        successes that shows recovery from `moment`. None while any actor has no such run.
        """
        recovered = {}
        for actor, journal in self._journals.items():
            own = [step for step in journal if step.ended > moment]
            run = itertools.takewhile(lambda step: step.outcome == "ok", reversed(own))
            ends = [step.ended for step in run if actor.shows_recovery(step, moment)]
            if not ends:
                return None
            recovered[actor.name] = max(min(ends), recovered.get(actor.name, moment))
        return recovered

    def slow(self, moment):
        """The slowest steps that ended after `moment`, with times counted from it."""
        later = [step for step in self.steps if step.ended > moment]
        return ", ".join(
            f"{step.actor} {step.began - moment:.1f} to {step.ended - moment:.1f} {step.outcome}"
            for step in sorted(later, key=lambda step: step.began - step.ended)[:8]
        )

    def outcomes(self):
        return Counter(step.outcome for step in self.steps)
