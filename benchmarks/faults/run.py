"""One run: load, faults spread evenly over it, a last turn in every session, and then all that is stored."""

import asyncio
import random
from contextlib import AsyncExitStack
from dataclasses import dataclass

import aiohttp

from benchmarks.faults.clients import Clients
from benchmarks.faults.cluster import Cluster
from benchmarks.faults.faults import Faults
from benchmarks.faults.provider import Provider
from benchmarks.faults.record import SECRET, Record
from tests.support.service import ADMIN_KEY, eventually

SETTLE_SECONDS = 120


@dataclass(frozen=True)
class Plan:
    turns: int = 100_000
    faults: int = 100
    minutes: float = 60.0
    """The load ends after this long even if turns are left. Faults keep pace with whichever end is nearer."""
    seed: int = 1
    clients: int = 32
    sessions: int = 300
    budget: int = 1500
    lease: float = 3.0
    think: float = 0.0
    pgbouncer: bool = False


async def run(plan, folder, say=lambda line: None):
    """The record, and what the run cost. The processes' logs are left in `folder`."""
    record = Record(plan.budget)
    async with AsyncExitStack() as stack:
        provider = await stack.enter_async_context(Provider(plan.seed))
        cluster = stack.enter_context(Cluster(folder, plan.lease))
        await cluster.open(provider.url, pgbouncer=plan.pgbouncer)
        timeout = aiohttp.ClientTimeout(total=20)
        http = aiohttp.ClientSession(headers={"authorization": f"Bearer {ADMIN_KEY}"}, timeout=timeout)
        await stack.enter_async_context(http)
        clients = Clients(http, [replica.url for replica in cluster.replicas.values()], record, plan.seed, plan.think)
        await clients.open_sessions(plan.sessions)

        async with asyncio.TaskGroup() as load:
            for number in range(plan.clients):
                load.create_task(clients.talk(number))
            load.create_task(clients.watch_summaries())
            await _reach(clients, plan, 0.2 / (plan.faults + 1))
            cpu_before, warm = cluster.cpu_seconds(), clients.acknowledged
            faults = Faults(cluster, provider, clients, plan.seed)
            for place, kind in enumerate(faults.plan(plan.faults), 1):
                await _reach(clients, plan, place / (plan.faults + 1))
                record.faults.append(await faults.inflict(kind))
                say(f"{clients.now():6.0f} s {clients.acknowledged:7} turns  fault {place}: {kind}")
            await _reach(clients, plan, 1)
            clients.stopping = True

        costs = {"table_bytes": cluster.table_bytes()}
        if not plan.faults:
            spent = {name: seconds - cpu_before[name] for name, seconds in cluster.cpu_seconds().items()}
            costs["cpu_ms_a_turn"] = {
                name: round(1000 * seconds / (clients.acknowledged - warm), 2) for name, seconds in spent.items()
            }
        await _read_back(clients, record, random.Random(plan.seed))
        record.prompt_sizes = dict(provider.prompt_sizes)
        record.secrets_sent, record.malformed = provider.secrets_sent, provider.malformed
        record.secrets_stored = sorted(set(SECRET.findall(cluster.dump())))
        record.tracebacks, record.deadlocks = cluster.tracebacks(), cluster.deadlocks()
    return record, costs


async def _reach(clients, plan, part):
    """Fails if turns stop coming."""
    while (before := clients.acknowledged) < part * plan.turns and clients.now() < part * plan.minutes * 60:
        await asyncio.sleep(0.1)
        await eventually(lambda before=before: clients.acknowledged > before, SETTLE_SECONDS)


async def _read_back(clients, record, chance):
    async def last_turns(sessions):
        record.stuck.extend([each for each in sessions if not await clients.take_turn(chance, each, "key", short=True)])

    await asyncio.gather(*(last_turns(clients.sessions[first::8]) for first in range(8)))
    deadline = clients.now() + SETTLE_SECONDS
    for session in clients.sessions:
        while (await clients.get(f"/admin/sessions/{session}/summary"))["pending"]:
            if clients.now() > deadline:
                record.stuck.append(session)
                break
            await asyncio.sleep(0.1)
        record.messages[session] = await clients.listed(f"/v1/sessions/{session}/messages", "seq", "role", "content")
        versions = f"/admin/sessions/{session}/summaries"
        record.summaries[session] = await clients.listed(versions, "version", "through_seq", "text")
    record.stuck += [
        session for session, state in await clients.listed("/admin/jobs", "session_id", "state") if state == "gave_up"
    ]
