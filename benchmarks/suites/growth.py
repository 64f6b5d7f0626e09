"""Every feature through every interface, on a usual installation and on one ten times as large."""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.frame import Bench
from benchmarks.growth import agents, commands, console, rest
from benchmarks.growth.installation import Installation
from benchmarks.growth.stopwatch import Stopwatch
from benchmarks.report import Row

Part = Callable[[Installation, Stopwatch], None]

PROMPT = {"under": 300}
IN_PROPORTION = {"times_at_most": 12}
# In order: the interface, its work, whether that is repeated, and its target.
PARTS: list[tuple[str, Part, bool, dict[str, Any]]] = [
    ("Command", commands.set_up, False, IN_PROPORTION),
    ("REST", rest.reads, True, PROMPT),
    ("REST", rest.writes, True, PROMPT),
    ("Console", console.pages, True, PROMPT),
    ("Console", console.forms, True, PROMPT),
    ("Console", console.downloads, False, IN_PROPORTION),
    ("MCP", agents.after_changes, True, IN_PROPORTION),
    ("MCP", agents.many_callers, False, IN_PROPORTION),
    ("MCP", agents.offerings, True, IN_PROPORTION),
    ("MCP", agents.large_results, False, IN_PROPORTION),
    ("Command", commands.upkeep, False, IN_PROPORTION),
]


def run(bench: Bench) -> Iterator[Row]:
    sites = [Installation(bench, scale) for scale in (1, 10)]
    for interface, part, repeats, target in PARTS:
        watches = [Stopwatch() for _ in sites]
        for _ in range(min(bench.rounds, 3) if repeats else 1):
            for site, watch in zip(sites, watches, strict=True):
                part(site, watch)
        usual, large = (watch.medians() for watch in watches)
        for work, figure in large.items():
            yield Row(f"{interface}: {work}", figure, "ms", usual[work], "usual size", **target)
