import pytest

from tests.drills.limits.waits import CASES

LATEST = 8  # seconds past a limit; some are kept by a sweep, and other drills run meanwhile


@pytest.mark.parametrize("name", CASES)
def test_limit_of_time(name, waits):
    limit, _ = CASES[name]

    assert limit - 1 < waits[name].result() < limit + LATEST
