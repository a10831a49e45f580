"""The one place where Longtalk's parts are wired together."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI

from service.api.application import make_application
from service.cache.responses import ResponseCache
from service.console.site import add_console
from service.conversation.settings import Settings
from service.providers.embedders import make_embedder
from service.providers.models import Models
from service.recall.memory import Memory
from service.storage.database import Database
from service.storage.erasure import Eraser
from service.storage.hot import open_hot
from service.storage.jobs import Jobs
from service.storage.keys import Keys
from service.storage.leases import Leases
from service.storage.log import MessageLog
from service.storage.migrate import migrate
from service.storage.queue import Queue
from service.storage.replays import Replays
from service.storage.sessions import Sessions
from service.summaries.store import SummaryStore
from service.summaries.summariser import Summariser
from service.turns.branches import Branches
from service.turns.committer import Committer
from service.turns.composer import Composer
from service.turns.histories import Histories
from service.turns.metrics import Metrics
from service.turns.pipeline import Turns
from service.turns.responses import Responses
from service.turns.services import Services
from service.turns.tails import Tails
from service.turns.worker import Worker
from service.usage.allowances import Allowances
from service.usage.ledger import Ledger


def create_app(settings: Settings, *, worker: bool = True) -> FastAPI:
    application = make_application(partial(open_services, settings, worker=worker), tracing=settings.tracing)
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
        hot = await stack.enter_async_context(open_hot(settings))
        queue = Queue(hot)
        stack.push_async_callback(queue.aclose)

        log = MessageLog(database)
        sessions = Sessions(database, log)
        replays = Replays(settings, database)
        ledger = Ledger(database, models)
        embedder = make_embedder(settings, models)
        summaries = SummaryStore(database, hot)
        summariser = Summariser(settings, sessions, log, summaries, models, ledger)
        memory = Memory(settings, database, log, embedder, ledger)
        cache = ResponseCache(settings, database, models, embedder, ledger)
        stack.push_async_callback(cache.aclose)
        tails = Tails(settings, log)
        composer = Composer(settings, models, tails, summaries, memory)
        committer = Committer(summariser, memory, tails, queue)
        leases = Leases(settings, database, sessions)
        eraser = Eraser(database, hot)
        turns = Turns(
            settings, database, sessions, leases, replays, models, composer, committer, cache, ledger, Metrics()
        )
        branches = Branches(settings, database, sessions, eraser, turns)
        services = Services(
            settings=settings,
            database=database,
            hot=hot,
            queue=queue,
            jobs=Jobs(database),
            keys=Keys(settings, database),
            allowances=Allowances(database, hot),
            log=log,
            sessions=sessions,
            replays=replays,
            eraser=eraser,
            models=models,
            embedder=embedder,
            ledger=ledger,
            summaries=summaries,
            summariser=summariser,
            memory=memory,
            cache=cache,
            composer=composer,
            turns=turns,
            branches=branches,
            histories=Histories(database, branches),
            responses=Responses(database, log, eraser),
        )
        await stack.enter_async_context(_in_background(models.warm()))
        if worker:
            await stack.enter_async_context(_in_background(Worker(services).run()))
        yield services


@asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
