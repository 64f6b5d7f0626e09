from contextlib import ExitStack

import pytest

from tests.support.servers.talkative import TalkativeUpstream


@pytest.fixture
def talkative():
    """`talkative(version)`: a `TalkativeUpstream` for this test."""
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(TalkativeUpstream(*arguments))
