"""Closed-loop load: each session sends its next turn when the last one is answered."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

from benchmarks.speed.client import Failed, Reply
from benchmarks.speed.lab import Lab, ask_postgres
from benchmarks.speed.systems import System

T = TypeVar("T")
Send = Callable[[str, str], Awaitable[Reply]]

WARM_UP_TURNS = 2


@asynccontextmanager
async def chosen_systems(lab: Lab, among: Sequence[str] | None = None) -> AsyncIterator[dict[str, System]]:
    keys = [key for key in lab.plan.systems if among is None or key in among]
    async with AsyncExitStack() as stack:
        yield {key: await stack.enter_async_context(lab.system(key)) for key in keys}


def interleaved(items: Sequence[T], rounds: int) -> Iterator[T]:
    """Each item once a round, in an order that rotates, so that drift in the machine favours none."""
    for done in range(rounds):
        first = done % len(items)
        yield from (*items[first:], *items[:first])


async def steady_sessions(lab: Lab, system: System, count: int) -> list[str]:
    """New sessions with their history stored, their summaries and indexes caught up, and their caches warm."""
    sessions = [await system.open_session(lab.writer, lab.plan.messages) for _ in range(count)]
    await warm_up(lab, system, sessions)
    if lab.plan.stagger:
        for place, session in enumerate(sessions):
            await system.append(lab.writer, session, lab.plan.stagger * place // count // 2 * 2)
        await warm_up(lab, system, sessions)
    return sessions


async def warm_up(lab: Lab, system: System, sessions: list[str]) -> None:
    await system.settle()
    await converse(system.turn, system.script(lab.writer, sessions, WARM_UP_TURNS))
    await system.settle()


async def converse(send: Send, lines: dict[str, list[str]]) -> list[Reply]:
    async def one(session: str) -> list[Reply]:
        return [await send(session, content) for content in lines[session]]

    return [reply for replies in await asyncio.gather(*map(one, lines)) for reply in replies]


@asynccontextmanager
async def checking_stored(system: System, turns: int, messages: int | None = None) -> AsyncIterator[None]:
    """Fail unless the block leaves exactly that many turns in Postgres. By default a turn is two messages."""
    count = f"SELECT count(*) FROM {system.log_table}"
    before = await ask_postgres(system, count)
    yield
    rows = turns if system.row_for_each == "turn" else messages or 2 * turns
    stored = turns * (await ask_postgres(system, count) - before) / rows
    if stored != turns:
        raise Failed(f"{system.name} stored {stored:g} of {turns} turns.")


def milliseconds(replies: Sequence[Reply]) -> list[float]:
    return [1000 * reply.seconds for reply in replies]
