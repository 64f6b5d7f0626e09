import random

import pytest

from gateways.core.outbound.http import ResponseTooLarge
from upstreams.mcp.transports.event_stream import EventParser

LINES = [
    "\ufeffid: 1",
    "retry: 250",
    "data:",
    "",
    ": a comment",
    "event: other",
    "data: skipped",
    "",
    "event: message",
    "id: 2",
    'data: {"é":',
    "data:1}",
    "",
    "id: 3",
    "data: never finished",
]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_stream_reads_the_same_however_it_is_cut_up(ending):
    stream = "".join(line + ending for line in LINES).encode()
    dice = random.Random(7)
    for _ in range(200):
        cuts = sorted(dice.sample(range(1, len(stream)), dice.randint(0, 40)))
        parser = EventParser(1000)

        pieces = (stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
        messages = [message for piece in pieces for message in parser.feed(piece)]

        assert messages == ['{"é":\n1}'.encode()]
        assert (parser.last_event_id, parser.retry_milliseconds) == (b"2", 250)


def test_the_limit_is_on_one_event_and_not_on_the_stream():
    parser = EventParser(100)
    assert len(parser.feed(b"data: small\n\n" * 100)) == 100

    with pytest.raises(ResponseTooLarge):
        parser.feed(b"data: " + b"x" * 100)
