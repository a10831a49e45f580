"""The faults. Each is a context in which it is in force, and which puts back only what an operator's tools would."""

import asyncio
import random
from contextlib import ExitStack, asynccontextmanager
from functools import partial

from benchmarks.faults.record import Fault
from tests.support.servers import frozen
from tests.support.service import eventually


class Faults:
    def __init__(self, cluster, provider, clients, seed):
        self._cluster, self._provider, self._clients = cluster, provider, clients
        self._random = random.Random(f"{seed} faults")
        self._kinds = {
            "replica_killed": partial(self._killed, cluster.replicas),
            "replica_paused": partial(self._paused, cluster.replicas),
            "replica_terminated": self._terminated,
            "worker_killed": partial(self._killed, cluster.workers),
            "worker_paused": partial(self._paused, cluster.workers),
            "redis_stopped": self._redis_stopped,
            "redis_frozen": self._redis_frozen,
            "redis_emptied": self._redis_emptied,
            "redis_old_copy": self._redis_old_copy,
            "postgres_crashed": partial(self._postgres_stopped, "immediate"),
            "postgres_restarted": partial(self._postgres_stopped, "fast"),
            "postgres_frozen": self._postgres_frozen,
            **{
                f"provider_{how}": partial(self._provider_failing, how)
                for how in ("429", "500", "garbage", "cut", "silence")
            },
            **{f"clients_{how}": partial(self._clients_misbehaving, how) for how in ("vanish", "stop_reading")},
        }

    def plan(self, how_many):
        """Every kind comes once before any comes again."""
        kinds = []
        while len(kinds) < how_many:
            kinds += self._random.sample(list(self._kinds), len(self._kinds))
        return kinds[:how_many]

    async def inflict(self, kind):
        fault, clients = Fault(kind), self._clients
        async with self._kinds[kind]() as lasting:
            fault.began = clients.now()
            await lasting
            fault.ended = clients.now()
        before = clients.by_replica.copy()
        await eventually(lambda: len(clients.by_replica - before) == len(self._cluster.replicas), 180)
        fault.recovered = clients.now()
        return fault

    def _a_while(self):
        return asyncio.sleep(self._cluster.lease * self._random.uniform(0.3, 0.6))

    async def _until_answered(self, code):
        """Until a request that was sent during the fault has had this answer, however slow the machine is."""
        before = self._clients.now()
        await self._a_while()
        await eventually(lambda: self._clients.latest_sent[code] > before, 180)

    @asynccontextmanager
    async def _killed(self, processes):
        name = self._random.choice(list(processes))
        async with self._provider.mid_call(name):
            processes[name].kill()
        yield self._a_while()
        await processes[name].start().ready()

    @asynccontextmanager
    async def _terminated(self):
        name = self._random.choice(list(self._cluster.replicas))
        replica = self._cluster.replicas[name]
        async with self._provider.mid_call(name):
            replica.terminate()
            await asyncio.sleep(0.3)
        yield replica.ended()
        await replica.start().ready()

    @asynccontextmanager
    async def _paused(self, processes):
        """The reply reaches it while it sleeps, so it wakes with work to commit and a lease that has lapsed."""
        name = self._random.choice(list(processes))
        with ExitStack() as pause:
            async with self._provider.mid_call(name):
                pause.enter_context(frozen(processes[name].pid))
            yield asyncio.sleep(self._cluster.lease + 1)

    @asynccontextmanager
    async def _redis_stopped(self):
        self._cluster.redis.stop()
        yield self._until_answered("ok")
        await asyncio.to_thread(self._cluster.redis.start)

    @asynccontextmanager
    async def _redis_frozen(self):
        with frozen(self._cluster.redis.pid):
            yield self._until_answered("ok")

    @asynccontextmanager
    async def _redis_emptied(self):
        await asyncio.to_thread(self._cluster.redis.execute, "flushall")
        yield self._until_answered("ok")

    @asynccontextmanager
    async def _redis_old_copy(self):
        redis = self._cluster.redis
        await asyncio.to_thread(redis.execute, "save")
        await self._until_answered("ok")
        redis.stop()
        await asyncio.to_thread(redis.start)
        yield self._until_answered("ok")
        (redis.folder / "dump.rdb").unlink()

    @asynccontextmanager
    async def _postgres_stopped(self, mode):
        await asyncio.to_thread(self._cluster.postgres.stop, mode)
        yield self._until_answered("database_unavailable")
        await asyncio.to_thread(self._cluster.postgres.start)

    @asynccontextmanager
    async def _postgres_frozen(self):
        with frozen(self._cluster.postgres.pid):
            yield self._until_answered("database_unavailable")

    @asynccontextmanager
    async def _provider_failing(self, how):
        provider = self._provider
        provider.failure, enough = how, provider.failures + 6
        yield asyncio.gather(self._a_while(), eventually(lambda: provider.failures >= enough))
        provider.failure = None

    @asynccontextmanager
    async def _clients_misbehaving(self, how):
        """Replies slow down meanwhile, so that clients leave before, within and after them."""
        clients = self._clients
        clients.misbehaviour, self._provider.pause, enough = how, 0.05, clients.misbehaved + 6
        yield asyncio.gather(self._a_while(), eventually(lambda: clients.misbehaved >= enough))
        clients.misbehaviour, self._provider.pause = None, 0
