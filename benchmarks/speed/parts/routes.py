"""Every other route and command, on each store at each size, worst first."""

import asyncio
import re
import time
from collections import defaultdict
from statistics import median
from typing import Any

import orjson

from benchmarks.speed import steps
from benchmarks.speed.client import Failed
from benchmarks.speed.lab import LONGTALK, Lab
from benchmarks.speed.provider import MODEL
from benchmarks.speed.report import note, progress, table
from benchmarks.speed.seeding import seed
from benchmarks.speed.steps import Step
from benchmarks.speed.systems import Longtalk

_COMMAND_SECONDS = 900
_PARAMETER = re.compile(r"\{\w+\}|(?<=/users/).+")


class Tour:
    """Takes the steps on one store. One that fails is reported, and the rest go on."""

    def __init__(self, lab: Lab, longtalk: Longtalk, names: dict[str, Any]) -> None:
        self._lab = lab
        self._longtalk = longtalk
        self._names = names
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.failures: dict[str, str] = {}

    async def take(self, step: Step) -> None:
        wanted = re.search(self._lab.plan.only, step.name)
        if not wanted and (not step.keeps or step.action.startswith("longtalk")):
            return
        try:
            body = step.body(self._names) if callable(step.body) else step.body
            verb, *words = step.action.format_map(self._names).split()
            seconds, answer = await (
                self._command(words, body) if verb == "longtalk" else self._call(verb, words[0], body)
            )
            self._names |= {name: take(orjson.loads(answer)) for name, take in step.keeps.items()}
        except (Failed, LookupError) as error:
            self.failures[step.name] = f"{type(error).__name__}: {error}"
            return
        answered = time.perf_counter()
        if verb != "GET":
            await self._longtalk.settle()
        if wanted:
            self.seconds[step.name].append(seconds)
            if step.times_worker:
                self.seconds[f"the worker, after {step.name}"].append(time.perf_counter() - answered)

    async def _call(self, method: str, path: str, body: Any) -> tuple[float, bytes]:
        client = self._longtalk.client if path.startswith("/v1/") else self._longtalk.admin
        reply = await client.send(method, path, body)
        return reply.seconds, reply.body

    async def _command(self, words: list[str], typed: bytes | None) -> tuple[float, bytes]:
        longtalk, pipe, began = self._longtalk, asyncio.subprocess.PIPE, time.perf_counter()
        environment = longtalk.environment | {"LONGTALK_KEY": longtalk.client.key}
        process = await asyncio.create_subprocess_exec(
            *LONGTALK, *words, cwd=longtalk.folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe
        )
        try:
            printed, complaint = await asyncio.wait_for(process.communicate(typed or b""), _COMMAND_SECONDS)
        finally:
            if process.returncode is None:
                process.kill()
        if process.returncode:
            raise Failed(f"exit status {process.returncode}: {(complaint or printed).decode()[-300:]}")
        return time.perf_counter() - began, printed


async def run(lab: Lab) -> None:
    plan, tours = lab.plan, {}
    for store in plan.stores:
        for size in plan.stored:
            async with lab.longtalk(store) as longtalk:
                tours[f"{store}, {size:,}"] = await _tour(lab, longtalk, store, size)
                served = await longtalk.admin.call("GET", "/openapi.json")
    _report(lab, tours)
    if untimed := _untimed(lab, served):
        note(f"Not timed: {', '.join(untimed)}.")
    if failures := [
        f"{name} on {where}: {why}" for where, tour in tours.items() for name, why in tour.failures.items()
    ]:
        raise Failed("Some steps failed:\n" + "\n".join(failures))


async def _tour(lab: Lab, longtalk: Longtalk, store: str, size: int) -> Tour:
    progress(f"storing {size:,} messages on {store}")
    seeded = await seed(lab, longtalk, size)
    names = {
        "long": seeded.long,
        "long_conversation": seeded.long.replace("sess_", "conv_"),
        "middle": seeded.long_messages // 4 * 2,
        "short": seeded.short,
        "model": MODEL,
    }
    progress("timing")
    tour = Tour(lab, longtalk, names)
    with lab.measuring(longtalk, f"routes-{store}-{size}"):
        for step in [step for _ in range(lab.plan.rounds) for step in steps.repeated(lab.writer)] + steps.once():
            await tour.take(step)
    return tour


def _report(lab: Lab, tours: dict[str, Tour]) -> None:
    def cells(name: str) -> list[float | None]:
        return [1000 * median(tour.seconds[name]) if name in tour.seconds else None for tour in tours.values()]

    def slowest(name: str) -> float:
        return 1000 * max(seconds for tour in tours.values() for seconds in tour.seconds.get(name, ()))

    names = {name for tour in tours.values() for name in tour.seconds}
    worst_first = sorted(names, key=lambda name: -max(cell or 0 for cell in cells(name)))
    table(
        f"Milliseconds by store and messages stored; median of {lab.plan.rounds}, or one call where it is destructive",
        ("route or command", *tours, "slowest call"),
        ((name, *cells(name), slowest(name)) for name in worst_first),
    )


def _untimed(lab: Lab, served: dict[str, Any]) -> list[str]:
    """Operations in the OpenAPI document that no step calls."""
    timed = {_PARAMETER.sub("", step.action.partition("?")[0]) for step in steps.repeated(lab.writer) + steps.once()}
    operations = [f"{method.upper()} {path}" for path, methods in served["paths"].items() for method in methods]
    return [f"`{each}`" for each in operations if _PARAMETER.sub("", each) not in timed]
