"""`longtalk doctor`: checks of the set-up. Nothing here creates a folder, migrates a schema or writes a key."""

import asyncio
import logging
import os
import sqlite3
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import typer
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from redis import Redis
from redis.exceptions import AuthenticationError, NoPermissionError, RedisError
from sqlalchemy.exc import DBAPIError

from service.cli.terminal import inert
from service.conversation.errors import LongtalkError, Unavailable
from service.conversation.messages import Message
from service.conversation.replies import Call, Usage
from service.conversation.settings import Settings, load_settings
from service.providers.embedders import make_embedder
from service.providers.model import Model
from service.providers.models import Models
from service.storage.database import Database, database_url
from service.storage.migrate import alembic_config
from service.storage.redis_client import ACL_ADVICE
from service.tokens.counter import TokenCounter

_PROVIDER_SECONDS = 60
_PROBE: list[Message] = [{"role": "user", "content": "This is a test of the connection. 这是连接测试。Reply with OK."}]
_POSTGRES_ADVICE = {
    "28": "Check the user and password in LONGTALK_DATABASE_URL.",
    "3D": "Create the database (createdb NAME), or correct its name in LONGTALK_DATABASE_URL.",
    "42": "Grant the user in LONGTALK_DATABASE_URL the use of this database.",
}


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Literal["ok", "note", "skip", "FAIL"]
    seen: str
    advice: str = ""


def run_doctor() -> None:
    findings = asyncio.run(examine(load_settings()))
    for subject, finding in findings.items():
        colour = {"ok": "green", "FAIL": "red"}.get(finding.verdict, "yellow")
        typer.echo(f"{typer.style(finding.verdict.ljust(5), fg=colour)} {subject:<10} {inert(finding.seen)}")
        if finding.advice:
            typer.echo(f"{'':<16} {inert(finding.advice)}")
    raise typer.Exit(any(finding.verdict == "FAIL" for finding in findings.values()))


async def examine(settings: Settings) -> dict[str, Finding]:
    logging.getLogger("service").setLevel(logging.ERROR)
    database, redis, model = await asyncio.gather(
        _database(settings), asyncio.to_thread(_redis, settings), _model(settings)
    )
    return {"database": database, "redis": redis, **model}


async def _database(settings: Settings) -> Finding:
    if settings.database_url is None:
        return _sqlite(settings.data_dir / "longtalk.db")
    try:
        url = database_url(settings)
    except LongtalkError as error:
        return Finding("FAIL", error.message)
    if url.get_backend_name() == "sqlite":
        return _sqlite(Path(str(url.database)))
    name = f"Postgres at {url.host}:{url.port or 5432}/{url.database}"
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


async def _model(settings: Settings) -> dict[str, Finding]:
    """Each step needs the one before it, so what follows a failure is skipped."""
    findings = dict.fromkeys(("provider", "window", "tokenizer"), Finding("skip", "mend the failure first"))
    async with aclosing(Models(settings)) as models:
        step = "provider"
        try:
            async with asyncio.timeout(_PROVIDER_SECONDS):
                name = await models.name(None)
                step = "tokenizer"
                counter = await models.counter(name)
                findings[step] = _tokenizer(counter, None)
                step = "window"
                model = await models.get(name)
                findings[step] = _window(settings, model)
                step = "provider"
                reply = await model.complete(Call(_PROBE, counter.prompt(_PROBE, {}), output_cap=16))
                findings |= {step: Finding("ok", f"{name} answers"), "tokenizer": _tokenizer(counter, reply.usage)}
                if settings.summary_model:
                    step = "summaries"
                    summariser = await models.get(settings.summary_model)
                    await summariser.complete(Call(_PROBE, summariser.counter.prompt(_PROBE, {}), output_cap=16))
                    findings[step] = Finding("ok", f"{summariser.name} answers")
                step = "embedder"
                if embedder := make_embedder(settings, models):
                    vectors, _ = await embedder.embed(["A test."])
                    findings[step] = Finding("ok", f"{embedder.name}, {vectors.shape[1]} dimensions")
        except LongtalkError as error:
            # A window is often unknown only because the provider cannot be asked.
            is_window = "LONGTALK_CONTEXT_WINDOW" in error.message
            findings["provider" if step == "window" and not is_window else step] = Finding("FAIL", error.message)
        except TimeoutError:
            findings[step] = Finding("FAIL", f"no answer in {_PROVIDER_SECONDS} seconds", "Check OPENAI_BASE_URL.")
    return findings


def _window(settings: Settings, model: Model) -> Finding:
    seen = f"{model.window:,} tokens"
    cap = settings.defaults.context.max_prompt_tokens
    if cap and cap > model.window:
        return Finding("note", f"{seen}, less than max_prompt_tokens", "The window wins. Lower the cap, or enlarge it.")
    return Finding("ok", seen)


def _tokenizer(counter: TokenCounter, usage: Usage | None) -> Finding:
    ours = counter.prompt(_PROBE, {})
    theirs = usage.prompt_tokens if usage and not usage.estimated else None
    compared = f"; a test prompt counts {ours} here and {theirs} at the provider" if theirs else ""
    advice = "For exact counts, set LONGTALK_TOKENIZER to the model's Hugging Face repository or folder."
    if not counter.exact:
        return Finding("note", f"an estimate, which learns from reported usage{compared}", advice)
    if theirs and theirs > ours + 2:
        return Finding("note", f"{counter.name} counts too few{compared}", advice)
    return Finding("ok", f"{counter.name}{compared}")
