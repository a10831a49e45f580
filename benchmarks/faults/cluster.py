"""Two API replicas and two workers, on their own Postgres and Redis."""

import asyncio
from contextlib import ExitStack, suppress

import psutil

from tests.support.model import MODEL
from tests.support.processes import Process, Replica
from tests.support.servers import PgBouncer, Postgres, Redis, family
from tests.support.service import ADMIN_KEY


class Cluster(ExitStack):
    def __init__(self, folder, lease):
        super().__init__()
        self.folder, self.lease = folder, lease

    async def open(self, provider_url, *, pgbouncer):
        self.postgres = self.enter_context(Postgres(durable=True))
        self.redis = self.enter_context(Redis())
        self.gateway = self.enter_context(PgBouncer(self.postgres, 16)) if pgbouncer else self.postgres
        settings = {
            "database_url": self.gateway.url(),
            "redis_url": self.redis.url,
            "data_dir": self.folder,
            "admin_key": ADMIN_KEY,
            "openai_base_url": provider_url,
            "model": MODEL,
            "log_level": "warning",
            "upstream_retries": 0,
            "lease_seconds": self.lease,
            "upstream_timeout_seconds": self.lease + 0.5,
            "upstream_silence_seconds": self.lease + 0.5,
        }

        def start(kind, name, argument):
            # Each has its name as its provider key, so that the provider can tell whose call is open.
            return self.enter_context(kind(self.folder / f"{name}.log", argument, **settings, openai_api_key=name))

        self.replicas = {name: start(Replica, name, "--no-worker") for name in ("replica-1", "replica-2")}
        self.workers = {name: start(Process, name, "worker") for name in ("worker-1", "worker-2")}
        await asyncio.gather(*(process.ready() for process in self._processes))

    @property
    def _processes(self):
        return [*self.replicas.values(), *self.workers.values()]

    def tracebacks(self):
        return sum(process.log.read_text().count("Traceback (most recent") for process in self._processes)

    def deadlocks(self):
        return (self.postgres.folder / "log").read_text(errors="replace").count("deadlock detected")

    def dump(self):
        return self.postgres.run("pg_dump", "--data-only", "--exclude-table=alembic_version", self.postgres.url())

    def cpu_seconds(self):
        """Since each process last started."""
        parts = {"replicas": self.replicas.values(), "workers": self.workers.values()}
        parts |= {"postgres": [self.postgres], "redis": [self.redis]}
        if self.gateway is not self.postgres:
            parts["pgbouncer"] = [self.gateway]
        return {name: sum(_cpu_seconds(each.pid) for each in members) for name, members in parts.items()}

    def table_bytes(self):
        """With indexes, and with the room that dead rows take."""
        rows = self.postgres.execute("SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables")
        return {name: int(size) for name, size in (row.split("|") for row in rows.splitlines())}


def _cpu_seconds(pid):
    total = 0
    for member in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total
