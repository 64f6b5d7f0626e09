"""The latest trace that a user recorded and uploaded."""

import msgspec

from repocontext.probes.base import Inputs, Probe


class Trace(msgspec.Struct):
    commit: str
    dockerfile: str | None
    scenario: str
    executed: list[str | list[str]] = []
    libraries: list[str] = []
    files: list[str] = []
    ports: list[int | str] = []


def _run(inputs: Inputs) -> Trace | None:
    trace = inputs.context.trace
    return msgspec.json.decode(trace.read(), type=Trace) if trace else None


RUNTIME_TRACE = Probe(
    "runtime_trace", 1, Trace, _run, settings=lambda context: context.trace and context.trace.blob
)
