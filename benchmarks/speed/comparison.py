"""Timed rounds of the same work on several systems, and the tables that compare them."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from statistics import median

from benchmarks.speed.client import Failed, Reply
from benchmarks.speed.lab import Lab
from benchmarks.speed.load import checking_stored, milliseconds
from benchmarks.speed.plan import PEERS
from benchmarks.speed.report import percentile, progress, ratio, spread, table
from benchmarks.speed.systems import System

_RECALLED = re.compile(rb'"recalled":\[\{')


@dataclass(frozen=True)
class Round:
    rate: float
    cpu_ms: dict[str, float]
    p50: float
    p99: float
    prompt_tokens: float
    summaries: float
    recalling: float


async def timed_round(
    lab: Lab, system: System, label: str, work: Callable[[], Awaitable[list[Reply]]], turns: int, messages: int
) -> Round:
    """Fails unless `work` calls the provider once for each of `turns`, and stores them with that many `messages`."""
    await lab.seen()
    async with checking_stored(system, turns, messages):
        with lab.measuring(system, label) as spent:
            began = time.perf_counter()
            replies = await work()
            seconds = time.perf_counter() - began
            await system.settle()
    seen, _ = await lab.seen()
    if seen["turns"] != turns:
        raise Failed(f"{system.name} called the provider for {seen['turns']} of {turns} turns.")
    progress(f"{system.name}: {turns / seconds:.0f} turns/s, {1000 * spent.cpu['server'] / turns:.2f} ms of CPU a turn")
    return Round(
        rate=turns / seconds,
        cpu_ms={name: 1000 * cpu / turns for name, cpu in spent.cpu.items()},
        p50=median(milliseconds(replies)),
        p99=percentile(milliseconds(replies), 0.99),
        prompt_tokens=seen["prompt_tokens"] / turns,
        summaries=100 * seen["summaries"] / turns,
        recalling=100 * sum(bool(_RECALLED.search(reply.body)) for reply in replies) / turns,
    )


def compare(title: str, systems: Mapping[str, System], rounds: dict[str, list[Round]]) -> None:
    names = {key: system.name for key, system in systems.items()}
    _report_figures(title, names, rounds)
    _report_ratios(names, rounds)


def _report_figures(title: str, names: dict[str, str], rounds: dict[str, list[Round]]) -> None:
    table(
        title,
        ("system", "turns/s", "CPU ms a turn", "Postgres CPU ms", "Redis CPU ms", "p50 ms", "p99 ms"),
        (
            (
                names[key],
                spread([each.rate for each in done]),
                spread([each.cpu_ms["server"] for each in done]),
                *(median(each.cpu_ms[name] for each in done) for name in ("postgres", "redis")),
                median(each.p50 for each in done),
                median(each.p99 for each in done),
            )
            for key, done in rounds.items()
        ),
    )
    table(
        "The work done, and the cost of measuring it",
        ("system", "prompt tokens", "summaries in 100 turns", "% of turns that recall", "provider and load CPU ms"),
        (
            (
                names[key],
                median(each.prompt_tokens for each in done),
                median(each.summaries for each in done),
                median(each.recalling for each in done),
                median(each.cpu_ms["provider"] + each.cpu_ms["load"] for each in done),
            )
            for key, done in rounds.items()
        ),
    )


def _report_ratios(names: dict[str, str], rounds: dict[str, list[Round]]) -> None:
    peers = [rounds[key] for key in PEERS if key in rounds]
    against = {"the best peer": peers, "the bare handler": [rounds["bare"]] if "bare" in rounds else []}
    rows = [
        (names[key], name, *_ratios(rounds[key], others))
        for name, others in against.items()
        for key in rounds
        if others and key not in (*PEERS, "bare")
    ]
    if rows:
        head = ("system", "against", "turns/s", "CPU a turn", "CPU with Postgres and Redis")
        table("Ratios within each round; median (range)", head, rows)


def _ratios(own: list[Round], others: list[list[Round]]) -> tuple[str, str, str]:
    """Against whichever of `others` did best at that measure in that round."""

    def cpu(done: Round, parts: tuple[str, ...]) -> float:
        return sum(done.cpu_ms[name] for name in parts)

    def cpu_ratios(*parts: str) -> str:
        return spread([ratio(cpu(mine, parts), min(cpu(each, parts) for each in theirs)) for mine, *theirs in paired])

    paired = list(zip(own, *others, strict=True))
    rates = spread([mine.rate / max(each.rate for each in theirs) for mine, *theirs in paired])
    return rates, cpu_ratios("server"), cpu_ratios("server", "postgres", "redis")
