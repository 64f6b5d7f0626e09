"""The table that a run prints."""

from collections.abc import Sequence
from dataclasses import dataclass

HEADINGS = ("Work", "Figure", "Compared with", "Ratio", "Target", "")


@dataclass(frozen=True)
class Row:
    """A figure, alone or beside a baseline taken in the same run. Sets at most one target."""

    work: str
    figure: float
    unit: str
    baseline: float | None = None
    baseline_name: str = "FastMCP"
    times_faster: float | None = None  # target: at least this many times as fast as the baseline
    times_at_most: float | None = None  # target: at most this multiple of the baseline
    under: float | None = None  # target: below this figure

    @property
    def ratio(self) -> float | None:
        if self.baseline is None:
            return None
        if self.times_at_most or self.under or self.unit.endswith("/s"):
            return self.figure / self.baseline
        return self.baseline / self.figure

    def verdict(self) -> tuple[str, str]:
        if self.under is not None:
            target, met = f"under {self.under:g} {self.unit}", self.figure < self.under
        elif self.ratio is not None and self.times_faster is not None:
            target, met = f"at least {self.times_faster:g}x", self.ratio >= self.times_faster
        elif self.ratio is not None and self.times_at_most is not None:
            target, met = f"at most {self.times_at_most:g}x", self.ratio <= self.times_at_most
        else:
            return "", ""
        return target, "met" if met else "MISSED"

    def cells(self) -> tuple[str, ...]:
        baseline = ratio = ""
        if self.baseline is not None and self.ratio is not None:
            baseline = f"{rounded(self.baseline)} {self.unit} ({self.baseline_name})"
            ratio = f"{rounded(self.ratio)}x"
        return (self.work, f"{rounded(self.figure)} {self.unit}", baseline, ratio, *self.verdict())


def rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def table(rows: Sequence[Row]) -> str:
    """Markdown that also reads well in a terminal."""
    lines = [HEADINGS, *(row.cells() for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, tuple("-" * width for width in widths))
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
