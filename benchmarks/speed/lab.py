"""Throwaway Postgres, Redis and provider on loopback, and the systems that run on them."""

import asyncio
import os
import secrets
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
import venv
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import asyncpg

from benchmarks.speed.client import Client
from benchmarks.speed.plan import PEERS, Plan, describe, strategy_of
from benchmarks.speed.processes import Spent, metered, serving
from benchmarks.speed.profiles import Profiles
from benchmarks.speed.provider import MODEL, Pace
from benchmarks.speed.report import progress
from benchmarks.speed.systems import Longtalk, System
from benchmarks.speed.text import Writer, writer_for
from tests.support.servers import Postgres, Redis, free_port

ROOT = Path(__file__).parents[2]
TENANT = "shop"
LONGTALK = (sys.executable, "-m", "service")

# For each other server: its name, its module, the table that holds its turns, and what a row of it is.
_SERVERS = {
    "bare": ("bare handler", "bare", "messages", "message"),
    "langchain": ("LangChain", "on_langchain", "checkpoints", "turn"),
    "agents": ("OpenAI Agents SDK", "on_agents", "agent_messages", "message"),
}
# As `longtalk serve` runs uvicorn.
_UVICORN = "--loop uvloop --http httptools --ws none --no-access-log --no-server-header --no-proxy-headers"


@dataclass
class Lab:
    plan: Plan
    folder: Path
    postgres: Postgres
    redis: Redis
    provider: Client
    provider_pid: int
    writer: Writer
    profiles: Profiles

    def system(self, name: str) -> AbstractAsyncContextManager[System]:
        return self._other(name) if name in _SERVERS else self.longtalk(case=name)

    @asynccontextmanager
    async def longtalk(
        self, store: str = "postgres", case: str = "memory", *, after: Longtalk | None = None, config: str = ""
    ) -> AsyncIterator[Longtalk]:
        """`longtalk serve` with its worker, on an empty store or on the one that `after` used. `config` is TOML."""
        port = free_port()
        folder = after.folder if after else Path(tempfile.mkdtemp(dir=self.folder))
        environment = (after.environment if after else self._empty_store(store, folder)) | {
            "LONGTALK_URL": f"http://127.0.0.1:{port}"
        }
        if config:
            (folder / "longtalk.toml").write_text(config)
        began = time.perf_counter()
        with (
            serving([*LONGTALK, "serve", "--port", str(port)], port, folder, environment) as pid,
            closing(Client(port, environment["LONGTALK_ADMIN_KEY"])) as admin,
            closing(Client(port)) as client,
        ):
            await admin.send("GET", "/readyz")
            ready_seconds = time.perf_counter() - began
            client.key = (await admin.call("POST", "/admin/keys", {"tenant": TENANT}))["key"]
            yield Longtalk(
                name=f"Longtalk {describe(case)}",
                pid=pid,
                client=client,
                database_url=environment.get("LONGTALK_DATABASE_URL", f"sqlite:///{folder}/longtalk.db"),
                log_table="messages",
                row_for_each="message",
                asking=self.plan.asking_in(case),
                admin=admin,
                strategy=strategy_of(case),
                budget=self.plan.budget,
                folder=folder,
                environment=environment,
                ready_seconds=ready_seconds,
            )

    @contextmanager
    def measuring(self, system: System, label: str) -> Iterator[Spent]:
        pids = {
            "server": system.pid,
            "postgres": int((self.postgres.folder / "data" / "postmaster.pid").read_text().split()[0]),
            "redis": self.redis.process.pid,
            "provider": self.provider_pid,
        }
        profile = self.profiles.recording(label, system.pid) if isinstance(system, Longtalk) else nullcontext()
        with profile, metered(pids) as spent:
            before = time.process_time()
            yield spent
            load = time.process_time() - before
        spent.cpu["load"] = load

    async def pace(self, pace: Pace) -> None:
        await self.provider.send("POST", "/pace", asdict(pace))

    async def seen(self) -> tuple[Counter[str], Any]:
        """What the provider counted since it was last asked, and the last turn's request."""
        seen = await self.provider.call("GET", "/seen")
        return Counter(seen["counts"]), seen["last"]

    def _empty_store(self, store: str, folder: Path) -> dict[str, str]:
        settings = {"MODEL": MODEL, "DATA_DIR": str(folder), "ADMIN_KEY": secrets.token_hex(24)}
        if store == "postgres":
            settings |= {"DATABASE_URL": self.new_database(), "REDIS_URL": self.redis.url, "REDIS_PREFIX": folder.name}
        return self._environment() | {f"LONGTALK_{name}": value for name, value in settings.items()}

    @asynccontextmanager
    async def _other(self, key: str) -> AsyncIterator[System]:
        name, module, log_table, row_for_each = _SERVERS[key]
        python = await asyncio.to_thread(peer_python, key) if key in PEERS else sys.executable
        port, url = free_port(), self.new_database()
        command = [python, "-m", "uvicorn", f"benchmarks.speed.servers.{module}:app", *_UVICORN.split()]
        command += ["--port", str(port), "--timeout-keep-alive", "75"]
        environment = self._environment() | {"DATABASE_URL": url, "MODEL": MODEL, "BUDGET": str(self.plan.budget)}
        with serving(command, port, self.folder, environment) as pid, closing(Client(port)) as client:
            yield System(name, pid, client, url, log_table, row_for_each, self.plan.asking)

    def new_database(self) -> str:
        name = f"speed_{secrets.token_hex(4)}"
        self.postgres.execute(f"CREATE DATABASE {name}")
        return self.postgres.url(name)

    def _environment(self) -> dict[str, str]:
        return _clean_environment() | {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.provider.port}/v1",
            "OPENAI_API_KEY": "provider-key",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
        }


@contextmanager
def open_lab(plan: Plan) -> Iterator[Lab]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="longtalk-speed-")))
        postgres, redis = stack.enter_context(Postgres(durable=True)), stack.enter_context(Redis())
        port, dialogue = free_port(), plan.dialogue and str(Path(plan.dialogue).resolve())
        command = [sys.executable, "-m", "benchmarks.speed.provider", str(port), plan.language, dialogue]
        pid = stack.enter_context(serving(command, port, folder, _clean_environment()))
        provider = stack.enter_context(closing(Client(port)))
        yield Lab(
            plan, folder, postgres, redis, provider, pid, writer_for(plan.language, 2, dialogue), Profiles(plan.profile)
        )


async def ask_postgres(system: System, query: str) -> Any:
    connection = await asyncpg.connect(system.database_url)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


async def database_bytes(longtalk: Longtalk) -> int:
    """Tables and indexes, without the write-ahead log."""
    if longtalk.database_url.startswith("postgresql"):
        return int(await ask_postgres(longtalk, "SELECT pg_database_size(current_database())"))
    with closing(sqlite3.connect(longtalk.folder / "longtalk.db")) as database:
        return int(
            database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]
        )


def _clean_environment() -> dict[str, str]:
    """None of the user's own settings, keys or proxies reaches a server."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ}
    return kept | {"PYTHONPATH": str(ROOT)}


def peer_python(name: str) -> str:
    """The peer's own environment, made again whenever its pinned versions change."""
    pins, home = Path(__file__).parent / "servers" / f"{name}.txt", ROOT / ".tools" / "peers" / name
    python, installed = str(home / "bin" / "python"), home / pins.name
    if not installed.exists() or installed.read_text() != pins.read_text():
        progress(f"installing {name} in {home}")
        venv.create(home, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", pins], check=True, stdout=sys.stderr)
        shutil.copy(pins, installed)
    return python
