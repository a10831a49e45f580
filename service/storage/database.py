"""Connections and transactions, on Postgres or SQLite."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import lru_cache
from typing import Any

import asyncpg
from sqlalchemy import URL, Executable, Row, UpdateBase, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from service.conversation.errors import Misconfigured, Unavailable
from service.conversation.settings import Settings
from service.storage.compiled import Statement
from service.storage.postgres import MOST_STATEMENTS, Postgres, unavailable
from service.storage.writes import Binder, Stale, Template, Write

AnyRow = Row[*tuple[Any, ...]]

POOL_WAIT_SECONDS = 10
"""How long a request waits for a free connection. Past this, a 503 serves it better than a longer queue."""

_CONSTRAINT = "23"
_DIVISION_BY_ZERO = "22012"
_DEADLOCK = "40P01"
_READ_ONLY = "25006"
# SQLSTATE classes, and the names of SQLite's and asyncpg's errors.
_DECLINED = ("53", _READ_ONLY, "SQLITE_BUSY", "SQLITE_FULL", "SQLITE_READONLY")
_CANNOT_WRITE = ("53100", _READ_ONLY, "SQLITE_FULL", "SQLITE_READONLY", "SQLITE_IOERR")
_BROKEN = ("08", "57", "58", "25P03", "SQLITE_IOERR", "InternalClientError")
_DRIVER_BROKE = (asyncpg.InterfaceError, asyncpg.InternalClientError, asyncpg.InvalidCachedStatementError)
_FAILURES = (DBAPIError, OSError, PoolTimeout, asyncpg.PostgresError, *_DRIVER_BROKE)

# Each connection has a page cache of its own, which any other's write empties. So 512 KB serves as well as 2 MB.
_SQLITE_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON", "cache_size=-512")

# A process that is paused within a transaction would keep its rows locked. LOCAL also holds behind a pooler.
_LIMIT_IDLING = text("SET LOCAL idle_in_transaction_session_timeout = '5s'")


class Interrupted(Unavailable):
    """The connection failed while in use, so a write may or may not have been committed."""

    code = "database_unavailable"


class Refused(RuntimeError):
    """The database rejected a statement, and would do so again."""

    def __init__(self, cause: str, statement: str | None) -> None:
        super().__init__(f"The database refused a statement ({cause}): {statement}")
        self.cause = cause


class Database:
    """The connection pool, and its three uses: one statement (plain or prepared), one atomic commit, a transaction."""

    def __init__(self, settings: Settings) -> None:
        self.url = database_url(settings)
        self.is_postgres = self.url.get_backend_name() == "postgresql"
        self.client_id = secrets.token_hex()
        """Tells this process from the others that use the database."""
        self.refuses_writes = False
        """Whether a write has found the database full or read-only, and no probe has succeeded since."""
        self.probed_at = 0.0
        options: dict[str, Any] = {
            "isolation_level": "AUTOCOMMIT",
            "skip_autocommit_rollback": True,
            "hide_parameters": True,
            "pool_size": settings.database_pool_size,
            "max_overflow": 0,
            "pool_timeout": POOL_WAIT_SECONDS,
            "pool_use_lifo": True,
        }
        self._postgres = Postgres(self.url, **options) if self.is_postgres else None
        self._watched = self._postgres or nullcontext()
        self.engine = self._postgres.engine if self._postgres else _open_sqlite(self.url, **options)
        self._transactional = self.engine.execution_options(
            isolation_level="READ COMMITTED" if self.is_postgres else "SERIALIZABLE"
        )
        # SQLite has one writer, and makes the others sleep and poll; a queue here is far quicker.
        self._writer: AbstractAsyncContextManager[Any] = nullcontext() if self.is_postgres else asyncio.Lock()

    async def execute(self, statement: Executable, /, **params: Any) -> Sequence[AnyRow]:
        """Run one statement by itself, and give its rows. Build hot statements once, with `bindparam`."""
        try:
            with self._watched:
                async with self._writer if statement.is_dml else nullcontext(), self.engine.connect() as connection:
                    result = await connection.execute(statement, params)
                    return result.all() if result.returns_rows else ()
        except _FAILURES as error:
            raise self._translate_error(error) from None

    async def execute_prepared(self, statement: Statement, params: dict[str, Any]) -> Sequence[Sequence[Any]]:
        """As `execute`, but cheaper and with plain rows. Only for a statement that is built once and run often."""
        if not (self._postgres and self._postgres.can_prepare):
            return await self.execute(statement, **params)
        try:
            return await self._postgres.run_prepared(statement, params)
        except _FAILURES as error:
            raise self._translate_error(error) from None

    async def write(self, *writes: Write) -> None:
        """Commit all or nothing. The first write runs first, so put a guard there; none can read another's rows."""
        if self.is_postgres and all(isinstance(write.params, dict) for write in writes):
            params = {
                f"w{place}_{name}": value
                for place, write in enumerate(writes)
                for name, value in write.params.items()  # type: ignore[union-attr]
            }
            await self.execute_prepared(_as_one_statement(tuple([write.template for write in writes])), params)
        else:
            async with self.transaction() as connection:
                await self.write_in(connection, *writes)

    async def write_in(self, connection: AsyncConnection, *writes: Write) -> None:
        for write in writes:
            rows = [write.params] if isinstance(write.params, dict) else write.params
            if params := [{f"w0_{name}": value for name, value in row.items()} for row in rows]:
                await connection.execute(_statement(write.template, 0, self.is_postgres), params)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[AsyncConnection]:
        """A transaction, for work that reads between its writes. Begin with a write: that takes the lock."""
        try:
            with self._watched:
                async with self._writer, self._transactional.begin() as connection:
                    if self.is_postgres:
                        await connection.execute(_LIMIT_IDLING)
                    yield connection
        except _FAILURES as error:
            raise self._translate_error(error) from None

    async def aclose(self) -> None:
        if self._postgres:
            await self._postgres.aclose()
        await self.engine.dispose()

    def _translate_error(self, error: Exception) -> Exception:
        """A driver's error as one of Longtalk's. Its own message can quote stored text, so that is dropped."""
        if isinstance(error, PoolTimeout):
            return unavailable("is too busy (LONGTALK_DATABASE_POOL_SIZE)")
        cause = type(error).__name__
        if isinstance(error, DBAPIError | asyncpg.PostgresError) and not isinstance(error, _DRIVER_BROKE):
            original = error.driver_exception if isinstance(error, DBAPIError) else error
            state = getattr(original, "sqlstate", None) or ""
            if isinstance(error, IntegrityError) or state.startswith((_CONSTRAINT, _DIVISION_BY_ZERO, _DEADLOCK)):
                return Stale("The session changed while this request ran, so nothing was stored. Send it again.")
            if state == _READ_ONLY and self._postgres:
                # After a failover, new connections find the new primary.
                self._postgres.drop_connections()
            cause = getattr(original, "sqlite_errorname", None) or type(original).__name__
            self.refuses_writes |= (state or cause).startswith(_CANNOT_WRITE)
            if (state or cause).startswith(_DECLINED):
                return unavailable(f"cannot take this now ({cause})")
            if not ((state or cause).startswith(_BROKEN) or getattr(error, "connection_invalidated", False)):
                return Refused(cause, getattr(error, "statement", None))
        return Interrupted(f"The database broke off ({cause}). Try again shortly.")


def database_url(settings: Settings) -> URL:
    if settings.database_url is None:
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Misconfigured(f"Cannot make {settings.data_dir} ({error.strerror}). Set LONGTALK_DATA_DIR.") from None
        return URL.create("sqlite+aiosqlite", database=str(settings.data_dir / "longtalk.db"))
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError):
        url = URL.create("")
    backend = url.drivername.partition("+")[0]
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+asyncpg")
    if backend == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite+aiosqlite")
    raise Misconfigured("LONGTALK_DATABASE_URL must be postgresql://user:password@host/name or sqlite:///file.")


def _open_sqlite(url: URL, **options: Any) -> AsyncEngine:
    engine = create_async_engine(url, connect_args={"timeout": 30}, **options)

    @event.listens_for(engine.sync_engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


@lru_cache(maxsize=1024)
def _statement(template: Template, place: int, postgres: bool) -> UpdateBase:
    return template(Binder(f"w{place}_", postgres))


@lru_cache(maxsize=MOST_STATEMENTS)
def _as_one_statement(templates: tuple[Template, ...]) -> UpdateBase:
    """The writes as one statement of common table expressions, so that a commit is one round trip."""
    first, *others = (_statement(template, place, True) for place, template in enumerate(templates))
    return first.add_cte(*(other.cte() for other in others)) if others else first
