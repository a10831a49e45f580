"""Detached turns: their cost against plain streams, the time to resume one, and many at once."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from statistics import median

from benchmarks.speed.client import Reply
from benchmarks.speed.lab import Lab
from benchmarks.speed.load import checking_stored, converse, interleaved, steady_sessions
from benchmarks.speed.processes import resident_mb
from benchmarks.speed.provider import Pace
from benchmarks.speed.report import percentile, ratio, spread, table
from benchmarks.speed.systems import Longtalk, OnFirstToken

_GAP = 0.01


async def run(lab: Lab) -> None:
    async with lab.longtalk() as longtalk, lab.longtalk(after=longtalk) as other:
        await _cost(lab, longtalk)
        await _time_to_resume(lab, longtalk, other)
        await _many(lab, longtalk, other)


async def _resume(longtalk: Longtalk, session: str, on_first_token: OnFirstToken) -> Reply:
    return longtalk.ended(
        await longtalk.client.send("GET", f"/v1/sessions/{session}/stream", None, None, on_first_token)
    )


async def _begin_all(streams: Sequence[Callable[[OnFirstToken], Awaitable[Reply]]]) -> asyncio.Future[list[Reply]]:
    """Returns once each stream has had its first token. Cancelling the result drops the connections."""
    begun, all_begun = [], asyncio.get_running_loop().create_future()

    def count() -> None:
        begun.append(None)
        if len(begun) == len(streams):
            all_begun.set_result(None)

    replies = asyncio.gather(*(stream(count) for stream in streams))
    await asyncio.wait([replies, all_begun], return_when=asyncio.FIRST_COMPLETED)
    if replies.done():
        replies.result()
    return replies


async def _drop(replies: asyncio.Future[list[Reply]]) -> None:
    replies.cancel()
    with suppress(asyncio.CancelledError):
        await replies


async def _cost(lab: Lab, longtalk: Longtalk) -> None:
    """Of a long, slow reply. `overheads` has a short one."""
    plan, ways = lab.plan, {"plain": longtalk.stream, "detached": longtalk.detach}
    await lab.pace(Pace(plan.chunks, _GAP))
    cpu_ms = defaultdict(list)
    for way in interleaved(list(ways), plan.rounds):
        lines = longtalk.script(lab.writer, await steady_sessions(lab, longtalk, plan.sessions), 1)
        with lab.measuring(longtalk, f"cost-{way}") as spent:
            await converse(ways[way], lines)
        cpu_ms[way].append(1000 * spent.with_stores / plan.sessions)
    plain, detached = cpu_ms["plain"], cpu_ms["detached"]
    reply = f"{plan.chunks} chunks, {1000 * _GAP:.0f} ms apart"
    table(
        f"CPU ms a streamed turn, with Postgres and Redis; median (range) of {plan.rounds} rounds",
        ("reply", "plain", "detached", "detached against plain"),
        [(reply, spread(plain), spread(detached), ratio(median(detached), median(plain)))],
    )


async def _time_to_resume(lab: Lab, longtalk: Longtalk, other: Longtalk) -> None:
    await lab.pace(Pace(hold=True))
    session = await longtalk.open_session(lab.writer, 0)
    turn, rows = await _begin_all([partial(longtalk.detach, session, lab.writer.text())]), []
    for name, replica in (("the turn's own", longtalk), ("another", other)):
        times = []
        for _ in range(lab.plan.rounds * lab.plan.turns):
            began = time.perf_counter()
            resumed = await _begin_all([partial(_resume, replica, session)])
            times.append(1000 * (time.perf_counter() - began))
            await _drop(resumed)
        rows.append((name, min(times), median(times), percentile(times, 0.99)))
    await lab.provider.send("POST", "/release")
    await turn
    table("From connecting to the first event of a resumed stream", ("replica", "fastest ms", "p50 ms", "p99 ms"), rows)


async def _many(lab: Lab, longtalk: Longtalk, other: Longtalk) -> None:
    """Every client leaves after its first token, and comes back on the other replica."""
    plan = lab.plan
    sessions = [await longtalk.open_session(lab.writer, 0) for _ in range(plan.streams)]
    await lab.pace(Pace(hold=True))
    before_mb = resident_mb(longtalk.pid)
    async with checking_stored(longtalk, plan.streams):
        with lab.measuring(longtalk, "opening") as opening:
            turns = await _begin_all([partial(longtalk.detach, each, lab.writer.text()) for each in sessions])
        await _drop(turns)
        with lab.measuring(longtalk, "resuming") as resuming:
            resumed = await _begin_all([partial(_resume, other, each) for each in sessions])
        with lab.measuring(longtalk, "holding") as holding:
            await asyncio.sleep(plan.hold)
        open_mb = resident_mb(longtalk.pid)
        with lab.measuring(longtalk, "ending") as ending:
            await lab.provider.send("POST", "/release")
            await resumed
    rows = {
        "seconds until all have their first token": opening.seconds,
        "seconds until all are resumed on another replica": resuming.seconds,
        "resident MB before": before_mb,
        "resident MB while open": open_mb,
        f"% of a core while they wait {plan.hold:g} s": 100 * holding.cpu["server"] / holding.seconds,
        "seconds until all have ended and are stored": ending.seconds,
    }
    table(f"{plan.streams:,} detached turns at once in one process", ("measure", "figure"), rows.items())
