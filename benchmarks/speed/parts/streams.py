"""Streaming: the wait for the first token, the cost of a chunk, many open streams, and a heavy neighbour."""

import asyncio
import time
from collections import defaultdict
from contextlib import nullcontext, suppress
from functools import partial
from statistics import median

import orjson

from benchmarks.speed.client import Refused, Reply
from benchmarks.speed.lab import Lab, ask_postgres
from benchmarks.speed.load import checking_stored, chosen_systems, converse, interleaved, milliseconds, steady_sessions
from benchmarks.speed.plan import PEERS
from benchmarks.speed.processes import resident_mb
from benchmarks.speed.provider import Pace
from benchmarks.speed.report import percentile, progress, ratio, spread, table
from benchmarks.speed.systems import Longtalk, System

_GAP = 0.01
_BURST_WAVES = 4
_NEIGHBOURS = 4
_MEGABYTE = 10**6
_CONNECTIONS = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL"


async def run(lab: Lab) -> None:
    await _against_peers(lab)
    async with lab.longtalk() as longtalk:
        await _many_open(lab, longtalk)
        await _heavy_neighbour(lab, longtalk)


async def _against_peers(lab: Lab) -> None:
    plan = lab.plan
    added: dict[str, list[float]] = defaultdict(list)
    costs: dict[str, dict[str, list[float]]] = {"burst": defaultdict(list), "paced": defaultdict(list)}
    async with chosen_systems(lab) as systems:
        for key in interleaved(plan.systems, plan.rounds):
            system = systems[key]
            added[key].append(await _added_before_first_token(lab, system, f"first-token-{key}"))
            costs["burst"][key].append(await _chunk_cost(lab, system, 0, _BURST_WAVES, f"burst-{key}"))
            costs["paced"][key].append(await _chunk_cost(lab, system, _GAP, 1, f"paced-{key}"))
            progress(f"{system.name}: {added[key][-1]:.1f} ms before the first token")

    def against_best(cost: dict[str, list[float]], key: str) -> float | None:
        peers = [median(cost[peer]) for peer in PEERS if peer in systems]
        return ratio(median(cost[key]), min(peers)) if peers else None

    table(
        f"Streams; median (range) of {plan.rounds} rounds",
        (
            *("system", "ms added before the first token"),
            *("CPU µs a chunk, in a burst", "against the best peer"),
            *(f"CPU µs a chunk, {1000 * _GAP:.0f} ms apart", "against the best peer"),
        ),
        (
            (
                system.name,
                spread(added[key]),
                *(cell for cost in costs.values() for cell in (spread(cost[key]), against_best(cost, key))),
            )
            for key, system in systems.items()
        ),
    )


async def _added_before_first_token(lab: Lab, system: System, label: str) -> float:
    """The median wait, less that of the same prompt sent straight to the provider."""
    await lab.pace(Pace(gap=0.001))
    lines = system.script(lab.writer, await steady_sessions(lab, system, 1), lab.plan.turns)
    async with checking_stored(system, lab.plan.turns):
        with lab.measuring(system, label):
            through = await converse(system.stream, lines)
    _, prompt = await lab.seen()
    direct = [await lab.provider.send("POST", "/v1/chat/completions", prompt) for _ in through]
    waited, least = (median(reply.first_token_seconds for reply in replies) for replies in (through, direct))
    return 1000 * (waited - least)


async def _chunk_cost(lab: Lab, system: System, gap: float, waves: int, label: str) -> float:
    """Long replies less short ones, in empty sessions, so that the rest of the turn cancels out."""
    plan, cpu = lab.plan, []
    lengths = (max(2, plan.chunks // 10), plan.chunks + 2)
    for chunks in lengths:
        await lab.pace(Pace(chunks, gap))
        scripts = [await _first_lines(lab, system, plan.sessions) for _ in range(waves)]
        with lab.measuring(system, label) as spent:
            for lines in scripts:
                await converse(system.stream, lines)
        cpu.append(spent.cpu["server"])
    return 1e6 * (cpu[1] - cpu[0]) / (waves * plan.sessions * (lengths[1] - lengths[0]))


async def _first_lines(lab: Lab, system: System, sessions: int) -> dict[str, list[str]]:
    return system.script(lab.writer, [await system.open_session(lab.writer, 0) for _ in range(sessions)], 1)


async def _many_open(lab: Lab, longtalk: Longtalk) -> None:
    plan = lab.plan
    others = longtalk.script(lab.writer, await steady_sessions(lab, longtalk, 1), plan.turns)
    lines = await _first_lines(lab, longtalk, plan.streams)
    await lab.pace(Pace(hold=True))
    before_mb, all_open, opened = resident_mb(longtalk.pid), asyncio.Event(), 0

    def count_open() -> None:
        nonlocal opened
        opened += 1
        if opened == plan.streams:
            all_open.set()

    async with checking_stored(longtalk, plan.streams + plan.turns), asyncio.TaskGroup() as streams:
        with lab.measuring(longtalk, "opening") as opening:
            streams.create_task(converse(partial(longtalk.stream, on_first_token=count_open), lines))
            await all_open.wait()
        with lab.measuring(longtalk, "holding") as holding:
            await asyncio.sleep(plan.hold)
        beside = await converse(longtalk.turn, others)
        open_mb, connections = resident_mb(longtalk.pid), await ask_postgres(longtalk, _CONNECTIONS)
        await lab.provider.send("POST", "/release")
        released = time.perf_counter()
    rows = {
        "seconds until all have their first token": opening.seconds,
        "database connections": connections,
        "resident MB before": before_mb,
        "resident MB while open": open_mb,
        f"% of a core while they wait {plan.hold:g} s": 100 * holding.cpu["server"] / holding.seconds,
        "p50 ms of another session's turns meanwhile": median(milliseconds(beside)),
        "seconds until all have ended and are stored": time.perf_counter() - released,
    }
    table(f"{plan.streams:,} streams open at once in one process", ("measure", "figure"), rows.items())


async def _heavy_neighbour(lab: Lab, longtalk: Longtalk) -> None:
    text = lab.writer.text(_MEGABYTE // 3).encode()[:_MEGABYTE].decode(errors="ignore")
    loads = {
        "nothing": None,
        "turns of a megabyte, far over budget": ("turns", {"content": text}),
        "turns of a million spaces": ("turns", {"content": " " * _MEGABYTE + "?"}),
        "messages of a megabyte, stored": ("messages", {"messages": [{"role": "user", "content": text}]}),
    }
    rows = []
    for name, load in loads.items():
        sessions = await steady_sessions(lab, longtalk, _NEIGHBOURS)
        own = await longtalk.open_session(lab.writer, 0)
        until = time.monotonic() + lab.plan.hold / 2
        with lab.measuring(longtalk, "heavy-neighbour"):
            chats = asyncio.gather(*(_chat(lab, longtalk, each, until) for each in sessions))
            heavy, light = await asyncio.gather(_send_heavy(longtalk, own, load, until), chats)
        times = milliseconds([reply for replies in light for reply in replies])
        rows.append((name, heavy, median(times), percentile(times, 0.99), max(times)))
        await longtalk.client.send("DELETE", f"/v1/sessions/{own}")
    head = ("the other client sends", "how many", "p50 ms", "p99 ms", "slowest ms")
    table(f"Turns of {_NEIGHBOURS} sessions beside a heavy client, for {lab.plan.hold / 2:g} s", head, rows)


async def _send_heavy(longtalk: Longtalk, session: str, load: tuple[str, object] | None, until: float) -> int:
    sent = 0
    if load:
        route, body = load[0], orjson.dumps(load[1])
        while not sent or time.monotonic() < until:
            sent += 1
            with suppress(Refused) if route == "turns" else nullcontext():
                await longtalk.client.send("POST", f"/v1/sessions/{session}/{route}", body)
    return sent


async def _chat(lab: Lab, longtalk: Longtalk, session: str, until: float) -> list[Reply]:
    replies: list[Reply] = []
    while not replies or time.monotonic() < until:
        replies.append(await longtalk.turn(session, lab.writer.text()))
    return replies
