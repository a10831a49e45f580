"""The one place where Longtalk's parts are wired together."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI

from service.api.application import make_application
from service.api.openai.responses.background import expire_background
from service.cache.responses import ResponseCache
from service.console.site import add_console
from service.context.shares import Shares
from service.conversation.settings import Settings
from service.erasure.eraser import Eraser
from service.histories.branches import Branches
from service.histories.histories import Histories
from service.jobs.queue import Queue
from service.jobs.store import Jobs, Kind
from service.jobs.worker import Handler, Worker
from service.profiles.extractor import Extractor
from service.profiles.profiles import Profiles
from service.providers.embedders import make_embedder
from service.providers.models import Models
from service.recall.memory import Memory
from service.services import Services
from service.storage.database import Database
from service.storage.idempotency import IdempotencyStore
from service.storage.keys import Keys
from service.storage.leases import Leases
from service.storage.log import MessageLog
from service.storage.migrate import migrate
from service.storage.redis_client import open_redis
from service.storage.sessions import Sessions
from service.storage.staging import sweep_imports
from service.storage.user_tokens import UserTokens
from service.summaries.store import SummaryStore
from service.summaries.summariser import Summariser
from service.turns.committer import Committer
from service.turns.composer import Composer
from service.turns.counting import recount_totals
from service.turns.metrics import Metrics
from service.turns.pipeline import Turns
from service.turns.recent_messages import RecentMessageCache
from service.usage.allowances import Allowances
from service.usage.ledger import Ledger
from service.usage.model_calls import ModelCalls


def create_app(settings: Settings, *, worker: bool = True) -> FastAPI:
    application = make_application(
        partial(open_services, settings, worker=worker), tracing=settings.tracing, cors_origins=settings.cors_origins
    )
    add_console(application)
    return application


@asynccontextmanager
async def open_services(settings: Settings, *, worker: bool = False) -> AsyncIterator[Services]:
    """Connect, bring the schema up to date and, if asked, run the background worker."""
    async with AsyncExitStack() as stack:
        models = Models(settings)
        stack.push_async_callback(models.aclose)
        database = Database(settings)
        stack.push_async_callback(database.aclose)
        await migrate(database)
        redis_client = await stack.enter_async_context(open_redis(settings))
        queue = Queue(redis_client)
        stack.push_async_callback(queue.aclose)

        keys = Keys(settings, database)
        user_tokens = UserTokens(database, keys)
        log = MessageLog(database)
        sessions = Sessions(database)
        idempotency = IdempotencyStore(settings, database)
        ledger = Ledger(database, models)
        allowances = Allowances(database, redis_client)
        calls = ModelCalls(ledger, allowances)
        embedder = make_embedder(settings, models)
        summaries = SummaryStore(database, redis_client)
        summariser = Summariser(settings, database, sessions, log, summaries, models, calls)
        memory = Memory(settings, database, embedder, calls)
        cache = ResponseCache(settings, database, models, embedder, calls)
        stack.push_async_callback(cache.aclose)
        recent = RecentMessageCache(settings, log)
        profiles = Profiles(settings, database, log)
        extractor = Extractor(settings, database, log, models, calls)
        composer = Composer(settings, models, recent, summaries, memory, profiles)
        committer = Committer(summariser, memory, profiles, recent, queue, sessions)
        leases = Leases(settings, database, sessions)
        eraser = Eraser(database, redis_client)
        turns = Turns(
            settings, database, sessions, leases, idempotency, models, composer, committer, cache, ledger, Metrics()
        )
        branches = Branches(settings, database, sessions, eraser, models)
        jobs = Jobs(database)
        handlers: dict[Kind, Handler] = {
            "summary": lambda session, run: summariser.summarise(
                session, Shares(**run.payload) if run.payload else None, run.failures
            ),
            "rebuild": lambda session, run: summariser.rebuild(session, run.failures, **run.payload or {}),
            "profile": lambda session, run: extractor.extract(session, run.failures, **run.payload or {}),
            "recount": lambda session, _: recount_totals(database, log, models, session),
            "index": lambda session, _: memory.index(session),
            "cache": lambda session, _: cache.work(session),
        }
        periodic = (
            partial(sweep_imports, database),
            idempotency.expire,
            user_tokens.expire,
            partial(expire_background, settings, database),
            partial(eraser.erase_expired, settings),
            memory.maintain,
            profiles.progress.enqueue_quiet,
            cache.maintain,
        )
        services = Services(
            settings=settings,
            database=database,
            redis=redis_client,
            queue=queue,
            jobs=jobs,
            keys=keys,
            user_tokens=user_tokens,
            allowances=allowances,
            log=log,
            sessions=sessions,
            idempotency=idempotency,
            eraser=eraser,
            models=models,
            embedder=embedder,
            ledger=ledger,
            calls=calls,
            summaries=summaries,
            summariser=summariser,
            memory=memory,
            profiles=profiles,
            cache=cache,
            recent=recent,
            composer=composer,
            turns=turns,
            histories=Histories(database, sessions, log, eraser, branches),
            worker=Worker(settings, jobs, queue, sessions, handlers, periodic),
        )
        await stack.enter_async_context(_in_background(models.warm()))
        if worker:
            await stack.enter_async_context(_in_background(services.worker.run()))
        yield services


@asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
