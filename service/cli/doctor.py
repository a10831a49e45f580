"""`longtalk doctor`: checks of the set-up. Nothing here creates a folder, migrates a schema or writes a key."""

import asyncio
import logging
import os
import sqlite3
from contextlib import aclosing, closing, suppress
from pathlib import Path

import typer
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from redis import Redis
from redis.exceptions import AuthenticationError, NoPermissionError, RedisError
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from service.cli.doctor_models import check_models
from service.cli.findings import Finding
from service.cli.store_name import store_name
from service.cli.terminal import inert
from service.conversation.errors import LongtalkError, Unavailable
from service.conversation.settings import Settings, load_settings
from service.storage.database import Database, database_url
from service.storage.migrate import alembic_config
from service.storage.redis_client import ACL_ADVICE
from service.storage.schema import sessions

_POSTGRES_ADVICE = {
    "28": "Check the user and password in LONGTALK_DATABASE_URL.",
    "3D": "Create the database (createdb NAME), or correct its name in LONGTALK_DATABASE_URL.",
    "42": "Grant the user in LONGTALK_DATABASE_URL the use of this database.",
}


def run_doctor(*, live: bool) -> None:
    findings = asyncio.run(examine(load_settings(), live=live))
    for subject, finding in findings.items():
        colour = {"ok": "green", "FAIL": "red"}.get(finding.verdict, "yellow")
        typer.echo(f"{typer.style(finding.verdict.ljust(5), fg=colour)} {subject:<10} {inert(finding.seen)}")
        for line in finding.advice.splitlines():
            typer.echo(f"{'':<16} {inert(line)}")
    raise typer.Exit(any(finding.verdict == "FAIL" for finding in findings.values()))


async def examine(settings: Settings, *, live: bool = False) -> dict[str, Finding]:
    logging.getLogger("service").setLevel(logging.ERROR)
    database, redis = await asyncio.gather(_database(settings), asyncio.to_thread(_redis, settings))
    in_use = await _models_of_sessions(settings) if "schema" in database.seen else []
    return {"database": database, "redis": redis, **await check_models(settings, in_use, live=live)}


async def _models_of_sessions(settings: Settings) -> list[str]:
    with suppress(Unavailable, DBAPIError, sqlite3.Error):  # The database's own check says what is wrong.
        async with aclosing(Database(settings)) as database, database.engine.connect() as connection:
            return list(await connection.scalars(select(sessions.c.model).distinct()))
    return []


async def _database(settings: Settings) -> Finding:
    if settings.database_url is None:
        return _sqlite(settings.data_dir / "longtalk.db")
    try:
        url = database_url(settings)
    except LongtalkError as error:
        return Finding("FAIL", error.message)
    if url.get_backend_name() == "sqlite":
        return _sqlite(Path(str(url.database)))
    name = store_name(settings)
    try:
        async with aclosing(Database(settings)) as database, database.engine.connect() as connection:
            revision = await connection.run_sync(lambda sync: MigrationContext.configure(sync).get_current_revision())
    except (Unavailable, DBAPIError) as error:
        cause = error.__cause__ or error
        advice = _POSTGRES_ADVICE.get(str(getattr(cause, "sqlstate", ""))[:2])
        return Finding("FAIL", f"{name}: {cause}", advice or "Start Postgres, or correct LONGTALK_DATABASE_URL.")
    return _schema(name, revision)


def _sqlite(path: Path) -> Finding:
    name, path = f"SQLite at {path}", path.absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        return Finding("FAIL", f"{name}: cannot write to {nearest}", "Set LONGTALK_DATA_DIR to a folder that you own.")
    if nearest != path:
        return Finding("ok", f"{name}, which the first start will make")
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as connection:
            migrated = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone()
            row = migrated and connection.execute("SELECT version_num FROM alembic_version").fetchone()
    except sqlite3.Error as error:
        return Finding(
            "FAIL", f"{name}: {error}", "Restore it from a backup, or set LONGTALK_DATA_DIR to another folder."
        )
    return _schema(name, row[0] if row else None)


def _schema(name: str, revision: str | None) -> Finding:
    newest_first = [each.revision for each in ScriptDirectory.from_config(alembic_config()).walk_revisions()]
    if revision == newest_first[0]:
        return Finding("ok", f"{name}, schema up to date")
    if revision is None or revision in newest_first:
        state = "is behind" if revision else "is not made yet"
        return Finding("note", f"{name}: the schema {state}", "`longtalk serve` or `longtalk migrate` sees to it.")
    return Finding("FAIL", f"{name} was written by a newer Longtalk", "Upgrade this one.")


def _redis(settings: Settings) -> Finding:
    if settings.redis_url is None:
        return Finding("ok", "embedded in the process; set LONGTALK_REDIS_URL to run several")
    url = settings.redis_url.replace("+cluster://", "://", 1)
    try:
        with Redis.from_url(url, socket_connect_timeout=3, socket_timeout=3) as redis:
            redis.publish(f"{settings.redis_prefix}:doctor", "")
    except ValueError:
        return Finding("FAIL", "not a Redis address", "Set LONGTALK_REDIS_URL as in redis://127.0.0.1:6379.")
    except AuthenticationError:
        return Finding("FAIL", "the password was refused", "Set LONGTALK_REDIS_URL as in redis://:password@host:6379.")
    except NoPermissionError:
        return Finding("FAIL", "workers cannot be told of new jobs", ACL_ADVICE)
    except (RedisError, TypeError) as error:
        return Finding("FAIL", f"no answer ({type(error).__name__})", "Start Redis, or correct LONGTALK_REDIS_URL.")
    return Finding("ok", "answers")
