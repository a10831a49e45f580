"""What a native adapter, a user token and a detached stream add to the CPU of a plain turn under `memory`."""

import asyncio
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Literal

from benchmarks.speed.client import Client, Reply
from benchmarks.speed.lab import Lab
from benchmarks.speed.load import WARM_UP_TURNS, checking_stored, converse, interleaved
from benchmarks.speed.plan import Plan
from benchmarks.speed.processes import Spent
from benchmarks.speed.provider import MODEL, Pace
from benchmarks.speed.report import progress, ratio, spread, table
from benchmarks.speed.systems import Longtalk
from benchmarks.speed.text import Writer, writer_for
from service.storage.keys import TRUST_SECONDS

# One model under three names, so that each API gets the same prompt, with the cache markers that it takes.
_CONFIG = f"""
[models]
responses = {{ upstream_name = "{MODEL}", api = "responses", prefix_cache = "breakpoints" }}
anthropic = {{ upstream_name = "{MODEL}", api = "anthropic", prefix_cache = "cache_control", always_cap = true }}
"""
_BUDGET_A_MESSAGE = 25
"""A session starts with a message for every so many tokens of its budget: nearly twice what fits."""
_PAUSE_SECONDS = 1.1 * TRUST_SECONDS
_MOST_PAUSES = 4
_HIGH_LIMITS = {"requests_per_minute": 10**6, "tokens_per_day": 10**12}
"""Counted and checked as a token's default limits are, but never reached."""


@dataclass(frozen=True)
class Way:
    name: str
    send: Literal["turn", "stream", "detach"] = "turn"
    model: str = MODEL
    has_token: bool = False
    pauses: bool = False
    """Before each turn, as a person does. A token and its user's spending are then read anew each time."""

    @property
    def baseline(self) -> "Way":
        return PAUSED if self.pauses else PLAIN if self.send == "turn" else STREAMED

    def turns(self, plan: Plan) -> int:
        return min(plan.turns, _MOST_PAUSES) if self.pauses else plan.turns


PLAIN, STREAMED, PAUSED = Way("plain"), Way("streamed", "stream"), Way("after a pause", pauses=True)
WAYS = (
    PLAIN,
    Way("Responses", model="responses"),
    Way("Anthropic", model="anthropic"),
    Way("user token", has_token=True),
    STREAMED,
    Way("streamed, Responses", "stream", "responses"),
    Way("streamed, Anthropic", "stream", "anthropic"),
    Way("streamed, detached", "detach"),
    PAUSED,
    Way("after a pause, user token", has_token=True, pauses=True),
)


@dataclass
class _Talks:
    """One way's sessions. Every way has the same history, and says the same."""

    way: Way
    writer: Writer
    callers: dict[str, Longtalk]

    async def say(self, session: str, content: str) -> Reply:
        if self.way.pauses:
            await asyncio.sleep(_PAUSE_SECONDS)
        return await getattr(self.callers[session], self.way.send)(session, content)


async def run(lab: Lab) -> None:
    plan, rows = lab.plan, []
    await lab.pace(Pace())
    for budget in plan.budgets:
        async with lab.longtalk(config=_CONFIG) as longtalk:
            longtalk.budget = budget
            spent = await _rounds(lab, longtalk)
        for way, own in spent.items():
            paired = list(zip(own, spent[way.baseline], strict=True))
            cpu_ms = [1000 * each.cpu["server"] / (plan.sessions * way.turns(plan)) for each in own]
            alone = [ratio(mine.cpu["server"], plain.cpu["server"]) for mine, plain in paired]
            with_stores = [ratio(mine.with_stores, plain.with_stores) for mine, plain in paired]
            rows.append((budget, way.name, spread(cpu_ms), spread(alone), spread(with_stores)))
    table(
        f"{plan.sessions} sessions, against the same turn on Chat Completions with a "
        f"tenant's key; median (range) of {plan.rounds} rounds",
        ("budget", "turn", "CPU ms", "ratio", "ratio with Postgres and Redis"),
        rows,
    )


async def _rounds(lab: Lab, longtalk: Longtalk) -> dict[Way, list[Spent]]:
    plan, spent = lab.plan, defaultdict(list)
    with ExitStack() as clients:
        for talks in interleaved([await _open(lab, longtalk, way, clients) for way in WAYS], plan.rounds):
            sessions = list(talks.callers)
            await converse(longtalk.turn, longtalk.script(talks.writer, sessions, WARM_UP_TURNS))
            await longtalk.settle()
            lines = longtalk.script(talks.writer, sessions, turns := talks.way.turns(plan))
            async with checking_stored(longtalk, plan.sessions * turns):
                with lab.measuring(longtalk, f"overheads-{longtalk.budget}-{talks.way.name}") as measured:
                    await converse(talks.say, lines)
                    await longtalk.settle()
            spent[talks.way].append(measured)
    progress(f"measured at {longtalk.budget:,} tokens")
    return spent


async def _open(lab: Lab, longtalk: Longtalk, way: Way, clients: ExitStack) -> _Talks:
    talks = _Talks(way, writer_for(lab.plan.language, 3, lab.plan.dialogue), {})
    for number in range(lab.plan.sessions):
        user, caller = f"user-{WAYS.index(way)}-{number}", longtalk
        if way.has_token:
            token = (await longtalk.client.call("POST", f"/v1/users/{user}/tokens", _HIGH_LIMITS))["token"]
            caller = replace(longtalk, client=clients.enter_context(closing(Client(longtalk.client.port, token))))
        messages = longtalk.budget // _BUDGET_A_MESSAGE
        talks.callers[await longtalk.open_session(talks.writer, messages, user=user, model=way.model)] = caller
    await longtalk.settle()
    return talks
