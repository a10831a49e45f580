"""Markdown tables on standard output, and progress on standard error."""

import math
import sys
from collections.abc import Iterable, Sequence
from statistics import median


def table(title: str, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [head, ["---"] * len(head), *([_cell(value) for value in row] for row in rows)]
    print(f"{title}\n", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)


def note(text: str) -> None:
    print(f"{text}\n", flush=True)


def progress(text: str) -> None:
    print(f"… {text}", file=sys.stderr, flush=True)


def spread(values: Sequence[float]) -> str:
    """The median of the rounds, with their range."""
    middle = _cell(median(values))
    return f"{middle} ({_cell(min(values))} to {_cell(max(values))})" if len(values) > 1 else middle


def ratio(above: float, below: float) -> float:
    """Not a number where a tiny run used less CPU than the system's clock can show."""
    return above / below if below > 0 else math.nan


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def _cell(value: object) -> str:
    if value is None:
        return "–"
    if isinstance(value, tuple):
        return " → ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)
