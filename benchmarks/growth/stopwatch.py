"""Timing single steps, each of which must give the right answer."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from benchmarks.load import Request, WrongReply


class Stopwatch:
    def __init__(self) -> None:
        self._times: dict[str, list[float]] = defaultdict(list)

    def time(self, work: str, step: Callable[[], Any], expect: str = "") -> Any:
        """`step` returns an HTTP response or a finished command, whose text must hold `expect`."""
        started = time.perf_counter()
        outcome = step()
        self.note(work, (time.perf_counter() - started) * 1000)
        text = outcome.text if hasattr(outcome, "text") else outcome.stdout + outcome.stderr
        if getattr(outcome, "status_code", 200) >= 300 or expect not in text:
            raise WrongReply(f"{work} failed or lacks {expect!r}: {outcome!r:.100} {text[-3000:]}")
        return outcome

    def send(self, work: str, request: Request) -> Any:
        result, milliseconds = request.send()
        self.note(work, milliseconds)
        return result

    def note(self, work: str, milliseconds: float) -> None:
        self._times[work].append(milliseconds)

    def medians(self) -> dict[str, float]:
        return {work: statistics.median(times) for work, times in self._times.items()}
