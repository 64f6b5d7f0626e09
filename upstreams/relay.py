"""An Upstream's way back to the client whose call it is running."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import Raw

from upstreams.protocol.capabilities import Capabilities

ANSWER_SECONDS = 600
MAX_QUESTIONS = 100  # in one call

Params = dict[str, Raw]
# The `result` or the `error` member of a JSON-RPC response.
Outcome = dict[str, Any]


class ClientFeatures(NamedTuple):
    """What a client takes besides results. A plain client has none of this."""

    capabilities: Capabilities
    log_level: str | None = None
    session: str = ""  # tells apart the legacy clients of one caller
    roots_revision: int = 0


@dataclass(slots=True)
class Privacy:
    """How far a call has become its caller's own."""

    # The result may depend on what the caller answered, so it is nobody else's.
    answered: bool = False
    # Set by whoever lets other callers wait for this call.
    stop_sharing: Callable[[], None] = lambda: None

    def note_question(self) -> None:
        self.answered = True
        self.stop_sharing()


class Unanswered(Exception):
    """The client cannot be asked, or did not answer. The message says which."""


class Relay(ABC):
    def __init__(self, peer: ClientFeatures, privacy: Privacy) -> None:
        self.peer = peer
        self.privacy = privacy
        self.questions = self.open_questions = 0
        # The call's time limit while it runs, and its length.
        self.clock: tuple[asyncio.Timeout, float] | None = None

    @abstractmethod
    async def notify(self, method: str, params: Params) -> None: ...

    @abstractmethod
    async def _ask(self, method: str, params: Params) -> Outcome: ...

    async def ask(self, method: str, params: Params) -> Outcome:
        """Raises Unanswered."""
        self.privacy.note_question()
        self.questions += 1
        if self.questions > MAX_QUESTIONS:
            raise Unanswered(f"One call may ask at most {MAX_QUESTIONS} questions.")
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await self._ask(method, params)
        except TimeoutError:
            raise Unanswered(f"The client did not answer within {ANSWER_SECONDS} s.") from None

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """The time that a user takes is not the Upstream's, which then starts afresh."""
        self.open_questions += 1
        self._set_clock()
        try:
            yield
        finally:
            self.open_questions -= 1
            self._set_clock()

    def _set_clock(self) -> None:
        if self.clock and not self.clock[0].expired():
            limit, seconds = self.clock
            now = asyncio.get_running_loop().time()
            limit.reschedule(None if self.open_questions else now + seconds)
