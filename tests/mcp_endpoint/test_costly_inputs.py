"""Small inputs whose work on the event loop must stay in proportion to their size."""

import json
import sys

import pytest

from tests.support.upstream import data_result
from upstreams.redaction import redact_bodies


def run_counted(work, most):
    """Counted rather than timed, and given up as soon as there are too many."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += 1
        assert count <= most

    sys.setprofile(note)
    try:
        return work()
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("descents", [5, 25])
def test_stacked_descendant_segments_visit_each_value_once(descents):
    def nested(value):
        return json.loads('{"a":' * 30 + json.dumps({"x": value}) + "}" * 30)

    result = data_result(nested("secret"))
    bodies = [json.dumps(result[name]).encode() for name in ("content", "structuredContent")]
    paths = ["$" + "..*" * descents + "..x"]
    redact_bodies("result", paths, b"[]", b"{}")  # compiles the path

    _, structured, _ = run_counted(lambda: redact_bodies("result", paths, *bodies), most=20_000)

    assert json.loads(structured) == nested("[redacted]")
