"""Connections to Postgres, direct or through a pooler. They are dropped when the server stops answering."""

import asyncio
import logging
from collections.abc import Mapping
from itertools import count
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import asyncpg
from cachetools import LRUCache
from sqlalchemy import URL, event
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.ext.asyncio import create_async_engine

from service.concurrency.timeouts import wait_for_peer
from service.conversation.errors import Unavailable
from service.storage.compiled import CompiledStatement, Statement
from service.storage.postgres_address import parse_address

if TYPE_CHECKING:
    from asyncpg import Connection

log = logging.getLogger(__name__)

QUIET_SECONDS = 0.25
"""How long no statement may be answered before the watchdog probes. Ordinary ones take milliseconds."""
MOST_STATEMENTS = 128
"""That are kept compiled, and prepared on a connection. Each mix of writes in a commit is a statement of its own."""

_REFUSALS = {
    "28000": "refused the user",
    "28P01": "refused the user or password",
    "3D000": "does not exist",
    "53300": "has no connection to spare",
    "57P03": "is starting or stopping",
}


def unavailable(trouble: str) -> Unavailable:
    return Unavailable(f"The database {trouble}. Try again shortly.", code="database_unavailable")


class Postgres:
    """An engine for Postgres, with a watchdog that notices a server which has stopped answering.

    Run each use of `engine` inside `with` this object.
    No statement has a time limit, since a large erase or a migration may rightly be slow. When none has been answered
    for a while, a new connection tells a slow server from a lost one.
    """

    def __init__(self, url: URL, **engine_options: Any) -> None:
        self._address = parse_address(url)
        self._connections: WeakSet[Connection[Any]] = WeakSet()
        self._names = count()
        self._compiled: LRUCache[Statement, CompiledStatement] = LRUCache(MOST_STATEMENTS)
        self._pool_size: int = engine_options["pool_size"]
        self._spare: list[Any] = []
        """Idle, but not yet back in the pool, whose checkout costs as much as a statement. Never while others wait."""
        self._pooled: bool | None = None
        self._silent = False
        self._waiting = self._answered = 0
        self._watching: asyncio.Task[None] | None = None
        self._probing = asyncio.Lock()
        hooks = {"async_creator_fn": self._connect, "prepared_statement_name_func": self._statement_name}
        self.engine = create_async_engine("postgresql+asyncpg://", connect_args=hooks, **engine_options)
        event.listen(self.engine.sync_engine, "checkout", _replace_if_closed)

    def __enter__(self) -> None:
        self._waiting += 1
        if self._spare and self._waiting + len(self._spare) > self._pool_size:
            self._spare.pop().close()
        if self._watching is None:
            self._watching = asyncio.create_task(self._watch())

    def __exit__(self, error_type: object, *_: object) -> None:
        self._waiting -= 1
        self._answered += error_type is None

    @property
    def can_prepare(self) -> bool:
        """Whether connections are known to go straight to the server, and so keep prepared statements."""
        return self._pooled is False

    async def run_prepared(self, statement: Statement, params: Mapping[str, Any]) -> list[list[Any]]:
        """Run a statement on the driver itself, past SQLAlchemy's execution. It raises asyncpg's errors."""
        if (compiled := self._compiled.get(statement)) is None:
            compiled = self._compiled[statement] = CompiledStatement(statement, self.engine.dialect)
        arguments = compiled.arguments(params)
        spare = self._take_spare()
        with self:
            pooled = spare or await self.engine.raw_connection()
            try:
                return [compiled.row(record) for record in await self._fetch(pooled, compiled.sql, arguments)]
            finally:
                if self._waiting + len(self._spare) <= self._pool_size:
                    self._spare.append(pooled)
                else:
                    pooled.close()

    def _take_spare(self) -> Any:
        while self._spare:
            pooled = self._spare.pop()
            if not pooled.driver_connection.is_closed():
                return pooled
            pooled.close()
        return None

    async def _fetch(self, pooled: Any, sql: str, arguments: list[Any]) -> list[asyncpg.Record]:
        connection: Connection[Any] = pooled.driver_connection
        try:
            if (held := pooled.info.get("prepared")) is None:
                held = pooled.info["prepared"] = LRUCache(MOST_STATEMENTS)  # asyncpg closes those that it drops.
            if (prepared := held.get(sql)) is None:
                prepared = held[sql] = await connection.prepare(sql, name=self._statement_name())
            records: list[asyncpg.Record] = await prepared.fetch(*arguments)
        except (asyncpg.DataError, asyncpg.IntegrityConstraintViolationError):
            raise
        except BaseException:
            connection.terminate()  # Its state is unknown, or a migration has outdated what it prepared.
            raise
        return records

    def drop_connections(self) -> None:
        for connection in list(self._connections):
            connection.terminate()

    async def aclose(self) -> None:
        # asyncpg logs an error if it is cancelled while it connects.
        async with self._probing:
            if watching := self._watching:
                watching.cancel()
                await asyncio.wait([watching])
        while self._spare:
            self._spare.pop().close()
        self.drop_connections()

    def _statement_name(self) -> str | None:
        """A pooler may send each statement to another server process, so none can be prepared by name."""
        return None if self._pooled else f"longtalk_{next(self._names)}"

    async def _connect(self) -> "Connection[Any]":
        if self._silent:
            raise unavailable("is not answering")
        try:
            connection = await wait_for_peer(self._address.connect_seconds, self._open())
        except TimeoutError:
            raise unavailable("is not answering") from None
        except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            refusal = _REFUSALS.get(getattr(error, "sqlstate", ""), f"cannot be reached ({type(error).__name__})")
            raise unavailable(refusal) from error
        self._connections.add(connection)
        return connection

    async def _open(self) -> "Connection[Any]":
        connection = await asyncpg.connect(self._address.dsn, ssl=self._address.ssl, statement_cache_size=0)
        try:
            # A pooler greets its clients with a process id of its own making.
            self._pooled = await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid()
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def _watch(self) -> None:
        while self._waiting or self._silent:
            answered = self._answered
            await asyncio.sleep(QUIET_SECONDS)
            if self._silent or (self._waiting and self._answered == answered):
                silent = not await self._responds() and self._answered == answered
                if silent and not self._silent:
                    log.warning("The database has fallen silent; requests get 503 until it answers.")
                    self.drop_connections()
                self._silent = silent
                if not silent:
                    await asyncio.sleep(QUIET_SECONDS)
        self._watching = None

    async def _responds(self) -> bool:
        """Whether the server answers a new connection, if only to refuse it."""
        try:
            async with self._probing:
                (await wait_for_peer(self._address.connect_seconds, self._open())).terminate()
        except Exception as error:
            return not isinstance(error, OSError) or isinstance(error, ConnectionError)
        return True


def _replace_if_closed(connection: Any, *_: object) -> None:
    """asyncpg has already seen the socket close, so this needs no round trip."""
    if connection.driver_connection.is_closed():
        raise DisconnectionError
