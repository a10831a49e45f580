"""Whether a turn costs the same however long its history, for every strategy and surface."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median

from benchmarks.speed.client import Failed
from benchmarks.speed.lab import Lab
from benchmarks.speed.load import WARM_UP_TURNS, interleaved, milliseconds
from benchmarks.speed.plan import describe
from benchmarks.speed.report import progress, ratio, table
from benchmarks.speed.surfaces import Talk, talk_for
from benchmarks.speed.systems import Longtalk

_MOST_GROWTH = 0.25
_LONGEST_RESENT = 100_000
"""Messages. Many more do not fit the default limit on a request's body."""
_FULL_HISTORY = re.compile(rb'"full_history_tokens":(\d+)')
_LEAST_MESSAGE_TOKENS = 30


@dataclass
class Timings:
    milliseconds: list[float] = field(default_factory=list)
    slowest: float = 0
    cpu_seconds: float = 0

    @property
    def p50(self) -> float:
        return median(self.milliseconds)

    @property
    def cpu_ms(self) -> float:
        return 1000 * self.cpu_seconds / len(self.milliseconds)


class Talks:
    """Long histories are slow to store, so cases share one until their own turns have lengthened it too much."""

    def __init__(self, lab: Lab, longtalk: Longtalk) -> None:
        self._lab = lab
        self._longtalk = longtalk
        self._talks: dict[tuple[type[Talk], int], Talk] = {}
        self._added: Counter[tuple[type[Talk], int]] = Counter()

    async def ready(self, case: str, length: int, turns: int) -> Talk:
        key = (talk_for(case), length)
        if key not in self._talks or self._added[key] + 2 * turns > _MOST_GROWTH * length:
            self._talks[key], self._added[key] = talk_for(case)(self._longtalk), 0
            await self._talks[key].fill(self._lab.writer, length)
        self._added[key] += 2 * turns
        await self._talks[key].prepare(case)
        await self._longtalk.settle()
        return self._talks[key]


async def run(lab: Lab) -> None:
    plan = lab.plan
    cells = [(case, n) for case in plan.cases for n in plan.lengths if case != "resent" or n <= _LONGEST_RESENT]
    timings: dict[tuple[str, int], Timings] = defaultdict(Timings)
    async with lab.longtalk() as longtalk:
        talks = Talks(lab, longtalk)
        for case, length in interleaved(cells, plan.rounds):
            talk = await talks.ready(case, length, WARM_UP_TURNS + plan.turns)
            await _time(lab, longtalk, talk, case, length, timings[case, length])
            progress(f"{case} at {length:,}: p50 {timings[case, length].p50:.1f} ms")
    _report(lab, dict(timings))


async def _time(lab: Lab, longtalk: Longtalk, talk: Talk, case: str, length: int, timings: Timings) -> None:
    lines = lab.writer.lines(WARM_UP_TURNS + lab.plan.turns, talk.past, lab.plan.asking_in(case))
    first = [await talk.say(line) for line in lines[:WARM_UP_TURNS]]
    await longtalk.settle()
    with lab.measuring(longtalk, f"history-{case}-{length}") as spent:
        replies = [await talk.say(line) for line in lines[WARM_UP_TURNS:]]
        await longtalk.settle()
    behind = _FULL_HISTORY.search(replies[-1].body)
    if not behind or int(behind[1]) < _LEAST_MESSAGE_TOKENS * length:
        raise Failed(f"The `{case}` turn did not have {length} messages behind it.")
    timings.milliseconds += milliseconds(replies)
    timings.slowest = max(timings.slowest, *milliseconds(first + replies))
    timings.cpu_seconds += spent.cpu["server"]


def _report(lab: Lab, timings: dict[tuple[str, int], Timings]) -> None:
    plan = lab.plan

    def against(figure: float, base: float | None) -> str:
        return f"{figure:.1f}" + ("" if base is None else f" (×{ratio(figure, base):.2f})")

    def p50(case: str, length: int) -> str:
        return against(timings[case, length].p50, None if length == shortest else timings[case, shortest].p50)

    def cpu(case: str, length: int) -> str:
        native = None if case == "memory" else timings.get(("memory", length))
        return against(timings[case, length].cpu_ms, native.cpu_ms if native else None)

    def slowest(case: str, length: int) -> str:
        return f"{timings[case, length].slowest:,.0f}"

    shortest = min(plan.lengths)
    for title, cell in (
        (f"p50 ms of {plan.rounds * plan.turns} turns, one at a time (against {shortest:,} messages)", p50),
        ("CPU ms a turn, the worker's included (against a native `memory` turn)", cpu),
        ("The slowest turn in ms, the first after the history was stored included", slowest),
    ):
        rows = [
            (describe(case), *(cell(case, n) if (case, n) in timings else None for n in plan.lengths))
            for case in plan.cases
        ]
        table(title, ("messages", *(f"{n:,}" for n in plan.lengths)), rows)
