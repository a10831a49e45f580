"""Every other route and command, on each store at each size, worst first."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from statistics import median
from typing import Any

import orjson

from benchmarks.speed import steps
from benchmarks.speed.client import Failed, Refused
from benchmarks.speed.lab import LONGTALK, Lab
from benchmarks.speed.provider import MODEL, Pace
from benchmarks.speed.report import note, progress, ratio, table
from benchmarks.speed.seeding import seed
from benchmarks.speed.steps import Step
from benchmarks.speed.systems import Longtalk

_COMMAND_SECONDS = 900
_PARAMETER = re.compile(r"\{[^/]+|(?<=/users/)[^/]+")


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
            async with self._holding(step.interrupts):
                seconds = await self._time(step)
        except (Failed, LookupError) as error:
            self.failures[step.name] = f"{type(error).__name__}: {error}"
            return
        answered = time.perf_counter()
        if not step.action.startswith("GET") and step is not steps.COPY:
            await self._longtalk.settle()
        if wanted:
            self.seconds[step.name].append(seconds)
            if step.times_worker:
                self.seconds[f"the worker, after {step.name}"].append(time.perf_counter() - answered)

    @asynccontextmanager
    async def _holding(self, turn: Step | None) -> AsyncIterator[None]:
        """The turn has begun its reply, and the provider holds back the rest until the block ends."""
        if turn is None:
            yield
            return
        lab = self._lab
        await lab.pace(Pace(hold=True))
        await lab.seen()
        try:
            await self.take(turn)
            async with asyncio.timeout(_COMMAND_SECONDS):
                while turn.name not in self.failures and not (await lab.seen())[0]["turns"]:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            yield
        finally:
            await lab.provider.send("POST", "/release")
            await lab.pace(Pace())

    async def _time(self, step: Step) -> float:
        body = step.body(self._names) if callable(step.body) else step.body
        verb, *words = step.action.format_map(self._names).split()
        if verb == "longtalk":
            seconds, answer = await self._command(words, body)
        else:
            seconds, answer = await self._call(verb, words[0], body, step.is_refused)
        self._names |= {name: take(orjson.loads(answer)) for name, take in step.keeps.items()}
        return seconds

    async def _call(self, method: str, path: str, body: Any, is_refused: bool) -> tuple[float, bytes]:
        client = self._longtalk.client if path.startswith("/v1/") else self._longtalk.admin
        if is_refused:
            began = time.perf_counter()
            with suppress(Refused):
                await client.send(method, path, body)
            return time.perf_counter() - began, b""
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
                tour = tours[store, size] = await _tour(lab, longtalk, store, size)
                served = await longtalk.admin.call("GET", "/openapi.json")
            if store == "sqlite":
                longtalk.environment["LONGTALK_DATABASE_URL"] = lab.new_database()
                await tour.take(steps.COPY)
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
        rounds = [step for _ in range(lab.plan.rounds) for step in steps.repeated(lab.writer)]
        for step in rounds + steps.once(lab.writer, seeded.long_messages):
            await tour.take(step)
    return tour


def _report(lab: Lab, tours: dict[tuple[str, int], Tour]) -> None:
    plan = lab.plan

    def cells(name: str) -> list[float | None]:
        return [1000 * median(tour.seconds[name]) if name in tour.seconds else None for tour in tours.values()]

    def slowest(name: str) -> float:
        return 1000 * max(seconds for tour in tours.values() for seconds in tour.seconds.get(name, ()))

    def growth(name: str) -> float | None:
        """From the smallest size to the largest, on the store where that is worse."""
        ends = ([tours[store, end(plan.stored)].seconds.get(name) for end in (max, min)] for store in plan.stores)
        return max((ratio(median(large), median(small)) for large, small in ends if large and small), default=None)

    names = {name for tour in tours.values() for name in tour.seconds}
    worst_first = sorted(names, key=lambda name: -max(cell or 0 for cell in cells(name)))
    table(
        f"Milliseconds by store and messages stored; median of {plan.rounds}, or one call where it is slow",
        ("route or command", *(f"{store}, {size:,}" for store, size in tours), "growth", "slowest call"),
        ((name, *cells(name), growth(name), slowest(name)) for name in worst_first),
    )


def _untimed(lab: Lab, served: dict[str, Any]) -> list[str]:
    """Operations in the OpenAPI document that no step calls."""
    taken = steps.repeated(lab.writer) + steps.once(lab.writer, 0)
    timed = {_PARAMETER.sub("", step.action.partition("?")[0]) for step in taken}
    operations = [f"{method.upper()} {path}" for path, methods in served["paths"].items() for method in methods]
    return [f"`{each}`" for each in operations if _PARAMETER.sub("", each) not in timed]
