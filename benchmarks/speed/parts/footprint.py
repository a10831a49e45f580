"""Time to ready, memory, idle CPU, and how memory and the database grow over a soak."""

import asyncio
import re
from contextlib import aclosing

from benchmarks.speed.lab import Lab, database_bytes
from benchmarks.speed.load import converse, steady_sessions
from benchmarks.speed.processes import resident_mb
from benchmarks.speed.provider import MODEL, Pace
from benchmarks.speed.recording import written_run
from benchmarks.speed.report import progress, spread, table
from benchmarks.speed.seeding import copy_sessions, database_of
from benchmarks.speed.systems import Longtalk

_SESSION_TURNS = 100
_CHECKPOINTS = 10
_LONG_MESSAGES, _LOOP_STEPS, _LONG_REPLY_CHUNKS = 1200, 100, 2000
"""The chat is past the default budget."""
_LOOP_BUDGET = 16_000
"""Tokens: so few that a loop is clipped and folded, which is what the text caches are for."""
_CACHES = ("session", "recall", "text")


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
    long = await longtalk.open_session(lab.writer, round(plan.scale * _LONG_MESSAGES), context={})
    turns = text_bytes = stored = 0
    while turns < plan.soak:
        await _fill_caches(lab, longtalk, long)
        before = await database_bytes(longtalk)
        with lab.measuring(longtalk, f"soak-{store}") as spent:
            texts = await _chat(lab, longtalk, min(plan.soak - turns, max(plan.soak // _CHECKPOINTS, 1)))
        done = len(texts) // 2
        turns, text_bytes = turns + done, text_bytes + len("".join(texts).encode())
        stored += await database_bytes(longtalk) - before
        speed = (done / spent.seconds, 1000 * spent.cpu["server"] / done)
        memory = (resident_mb(longtalk.pid), *await _cached_mb(longtalk))
        rows.append((turns, *speed, *memory, stored / text_bytes))
        progress(f"soak on {store}: {turns:,} turns, {memory[0]:.0f} MB, of which {sum(memory[1:]):.0f} in caches")
    head = ("turns", "turns/s", "CPU ms a turn", "resident MB", *(f"{each} cache MB" for each in _CACHES))
    title = f"Soak on {store}: {plan.sessions} sessions at a time, of up to {_SESSION_TURNS} turns"
    table(title, (*head, "database over text"), rows)


async def _chat(lab: Lab, longtalk: Longtalk, turns: int) -> list[str]:
    """At least so many turns in new sessions. Gives the text of each message."""
    texts: list[str] = []
    while (left := turns - len(texts) // 2) > 0:
        sessions = [await longtalk.open_session(lab.writer, 0) for _ in range(lab.plan.sessions)]
        lines = longtalk.script(lab.writer, sessions, min(_SESSION_TURNS, -(-left // len(sessions))))
        texts += [line for said in lines.values() for line in said]
        texts += [reply.json()["message"]["content"] for reply in await converse(longtalk.turn, lines)]
    await longtalk.settle()
    return texts


async def _fill_caches(lab: Lab, longtalk: Longtalk, long: str) -> None:
    """Short chats would take hours to. So long chats, tool loops and resent histories each come for one turn."""
    count, writer = lab.plan.sessions, lab.writer
    await longtalk.settle()
    async with aclosing(database_of(longtalk)) as database:
        copies = await copy_sessions(database, [long], count)
    await lab.pace(Pace(chunks=round(lab.plan.scale * _LONG_REPLY_CHUNKS)))
    await converse(longtalk.detach, {each: writer.lines(1, longtalk.pasts[long], 100) for each in copies})
    await lab.pace(Pace())
    for user in copies:
        loop = await longtalk.open_session(writer, 0, context={"max_prompt_tokens": _LOOP_BUDGET})
        _, steps = written_run(writer, round(lab.plan.scale * _LOOP_STEPS))
        await longtalk.client.send("POST", f"/v1/sessions/{loop}/turns", {"messages": steps})
        resent = {"model": MODEL, "user": user, "messages": writer.dialogue(lab.plan.messages + 1)}
        await longtalk.client.send("POST", "/v1/chat/completions", resent)
    await longtalk.settle()


async def _cached_mb(longtalk: Longtalk) -> list[float]:
    metrics = (await longtalk.admin.send("GET", "/metrics")).body.decode()
    sizes = dict(re.findall(r'longtalk_memory_cache_bytes{cache="(\w+)"} (\S+)', metrics))
    return [float(sizes[each]) / 1e6 for each in _CACHES]
