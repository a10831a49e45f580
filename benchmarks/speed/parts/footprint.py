"""Time to ready, memory, idle CPU, and how memory and the database grow over a soak."""

import asyncio

from benchmarks.speed.lab import Lab, database_bytes
from benchmarks.speed.load import converse, steady_sessions
from benchmarks.speed.processes import resident_mb
from benchmarks.speed.report import progress, spread, table
from benchmarks.speed.systems import Longtalk

_SESSION_TURNS = 100
_CHECKPOINTS = 10


async def run(lab: Lab) -> None:
    rows = [await _on_store(lab, store) for store in lab.plan.stores]
    times = ("first start, s", "then the first turn, s", "restart after the soak, s")
    table("Starting and idling", ("store", *times, "MB when ready", "MB after some turns", "idle, % of a core"), rows)


async def _on_store(lab: Lab, store: str) -> tuple[object, ...]:
    async with lab.longtalk(store) as first:
        ready_mb = resident_mb(first.pid)
        turn = await first.turn(await first.open_session(lab.writer, 0), lab.writer.text())
        await steady_sessions(lab, first, 4)
        with lab.measuring(first, f"idle-{store}") as idle:
            await asyncio.sleep(lab.plan.hold)
        used_mb = resident_mb(first.pid)
        await _soak(lab, first, store)
    restarts = []
    for _ in range(lab.plan.rounds):
        async with lab.longtalk(after=first) as again:
            restarts.append(again.ready_seconds)
    idle_share = 100 * idle.cpu["server"] / idle.seconds
    return store, first.ready_seconds, turn.seconds, spread(restarts), ready_mb, used_mb, idle_share


async def _soak(lab: Lab, longtalk: Longtalk, store: str) -> None:
    """Sessions keep arriving, so that whatever is kept for each of them shows."""
    plan, rows = lab.plan, []
    empty, turns, text_bytes = await database_bytes(longtalk), 0, 0
    while turns < plan.soak:
        goal, began_at = min(plan.soak, turns + max(plan.soak // _CHECKPOINTS, 1)), turns
        with lab.measuring(longtalk, f"soak-{store}") as spent:
            while turns < goal:
                each = min(_SESSION_TURNS, -((turns - goal) // plan.sessions))
                sessions = [await longtalk.open_session(lab.writer, 0) for _ in range(plan.sessions)]
                lines = longtalk.script(lab.writer, sessions, each)
                replies = await converse(longtalk.turn, lines)
                texts = [line for said in lines.values() for line in said]
                texts += [reply.json()["message"]["content"] for reply in replies]
                text_bytes += len("".join(texts).encode())
                turns += len(replies)
            await longtalk.settle()
        done, stored = turns - began_at, await database_bytes(longtalk) - empty
        speed = (done / spent.seconds, 1000 * spent.cpu["server"] / done)
        rows.append((turns, *speed, resident_mb(longtalk.pid), text_bytes / 1e6, stored / 1e6, stored / text_bytes))
        progress(f"soak on {store}: {turns:,} turns, {resident_mb(longtalk.pid):.0f} MB")
    head = ("turns", "turns/s", "CPU ms a turn", "resident MB", "text MB", "database MB", "database over text")
    table(f"Soak on {store}: {plan.sessions} sessions at a time, of up to {_SESSION_TURNS} turns", head, rows)
