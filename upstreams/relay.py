"""The interface through which an Upstream notifies or asks the client during a call."""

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
    """What a client accepts besides results: questions and log messages."""

    capabilities: Capabilities
    log_level: str | None = None
    session: str = ""  # tells apart the legacy clients of one caller
    roots_revision: int = 0


@dataclass(slots=True)
class ResultSharing:
    """Whether a call's result may still be cached and shared with other callers."""

    # The result may depend on what the caller answered, so it is nobody else's.
    answered: bool = False
    # Set by the cache, to release the callers that wait for this call's result.
    stop: Callable[[], None] = lambda: None

    def note_question(self) -> None:
        self.answered = True
        self.stop()


class Unanswered(Exception):
    """The client cannot be asked, or did not answer. The message says which."""


class Relay(ABC):
    def __init__(self, peer: ClientFeatures, sharing: ResultSharing) -> None:
        self.peer = peer
        self.sharing = sharing
        self.questions = self.open_questions = 0
        # The running call's timeout, and its length in seconds.
        self.call_timeout: tuple[asyncio.Timeout, float] | None = None

    @abstractmethod
    async def notify(self, method: str, params: Params) -> None: ...

    @abstractmethod
    async def _ask(self, method: str, params: Params) -> Outcome: ...

    async def ask(self, method: str, params: Params) -> Outcome:
        """Raises Unanswered."""
        self.sharing.note_question()
        self.questions += 1
        if self.questions > MAX_QUESTIONS:
            raise Unanswered(f"One call may ask at most {MAX_QUESTIONS} questions.")
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await self._ask(method, params)
        except TimeoutError:
            raise Unanswered(f"The client did not answer within {ANSWER_SECONDS} s.") from None

    @contextmanager
    def timeout_paused(self) -> Iterator[None]:
        """Suspend the call's timeout while a user answers, then restart it in full."""
        self.open_questions += 1
        self._reschedule_timeout()
        try:
            yield
        finally:
            self.open_questions -= 1
            self._reschedule_timeout()

    def _reschedule_timeout(self) -> None:
        if self.call_timeout and not self.call_timeout[0].expired():
            limit, seconds = self.call_timeout
            now = asyncio.get_running_loop().time()
            limit.reschedule(None if self.open_questions else now + seconds)
