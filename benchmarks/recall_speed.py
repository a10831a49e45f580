"""What keyword recall costs in time and memory. Run as `python -m benchmarks.recall_speed`.

Messages are about 40 tokens of made-up words with a Zipf distribution. The store is SQLite; the summariser is scripted.
"""

import asyncio
import gc
import random
import statistics
import string
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import accumulate
from typing import Annotated

import psutil
import typer

from service.app import open_services
from service.context.fold_point import HistoryBudget
from service.conversation.messages import NewMessage, StoredMessage
from service.conversation.options import Options
from service.conversation.sessions import Session, now
from service.conversation.settings import Settings
from service.evaluation.harness import Harness, open_harness
from service.recall.memory import Memory
from service.recall.turn import Turn
from service.tokens.vocabulary import O200K
from service.turns.requests import TurnRequest

OPTIONS = Options.model_validate({"context": {"max_prompt_tokens": 4000}})
WITHOUT_RECALL = {"context": {"strategy": "summary"}}
TURNS = 100
GRAMMAR = ["the", "a", "of", "and", "to", "in", "was", "with", "for", "on"]


class Writer:
    def __init__(self) -> None:
        self._random = random.Random(0)
        made_up = ("".join(self._random.choices(string.ascii_lowercase, k=3 + n % 3)) for n in range(60_000))
        self._words = [word for word in dict.fromkeys(made_up) if O200K.count(f" {word}") <= 2][:20_000]
        self._weights = list(accumulate(1 / (rank + 10) for rank in range(len(self._words))))

    def words(self, count: int) -> list[str]:
        return self._random.choices(self._words, cum_weights=self._weights, k=count)

    def statement(self) -> str:
        words = self.words(15) + self._random.choices(GRAMMAR, k=10)
        return " ".join(self._random.sample(words, len(words))) + "."

    def exchange(self, asked: str | None = None) -> list[NewMessage]:
        said = {"user": asked or self.statement(), "assistant": self.statement()}
        return [NewMessage({"role": role, "content": content}) for role, content in said.items()]

    def history(self, messages: int) -> list[NewMessage]:
        return [message for _ in range(messages // 2) for message in self.exchange()]


async def cpu_ms(work: Awaitable[object]) -> float:
    started = time.process_time()
    await work
    return (time.process_time() - started) * 1000


@asynccontextmanager
async def watching_the_loop() -> AsyncIterator[list[float]]:
    """Collects the pauses of the event loop, in milliseconds."""
    pauses = [0.0]

    async def tick() -> None:
        while True:
            started = time.perf_counter()
            await asyncio.sleep(0.001)
            pauses.append((time.perf_counter() - started) * 1000 - 1)

    ticking = asyncio.create_task(tick())
    await asyncio.sleep(0)
    yield pauses
    await asyncio.sleep(0.002)
    ticking.cancel()


def cold_memory(harness: Harness) -> Memory:
    services = harness.services
    return Memory(services.settings, services.database, None, services.calls)


async def ask(harness: Harness, memory: Memory, session: Session, text: str) -> None:
    counter = await harness.services.models.counter(session.model)
    new = StoredMessage(session.id, session.last_seq + 1, {"role": "user", "content": text}, 10, counter.name, now())
    recent = await harness.services.log.read(session, limit=64, newest_first=True)
    turn = Turn(session, [*reversed(recent), new], (), HistoryBudget(4000, holds_all=False))
    await memory.recollect(turn, OPTIONS.context, counter)


async def cold_turn(harness: Harness, session: Session, text: str) -> str:
    runs = []
    for _ in range(5):
        async with watching_the_loop() as pauses:
            started = time.perf_counter()
            await ask(harness, cold_memory(harness), session, text)
            took = (time.perf_counter() - started) * 1000
        runs.append((took, max(pauses)))
    took, pause = map(statistics.median, zip(*runs, strict=True))
    return f"{took:.0f} ms, longest pause of the loop {pause:.0f} ms"


async def warm_turns(harness: Harness, session: Session, writer: Writer, kind: str) -> str:
    """The CPU of composing a prompt under `memory`, less that under `summary`, as the session grows."""
    services, added, recalled = harness.services, [], []
    for _ in range(TURNS):
        topic = " ".join(writer.words(4))
        text = {"statement": writer.statement(), "question": f"What is {topic}?"}.get(
            kind, f"What did I say earlier about {topic}?"
        )
        exchange = writer.exchange(text)
        request, session = TurnRequest(exchange[:1]), await harness.settled(session)
        plain = replace(request, options=WITHOUT_RECALL)
        await services.composer.compose(session, plain)
        without = await cpu_ms(services.composer.compose(session, plain))
        added.append(await cpu_ms(services.composer.compose(session, request)) - without)
        recalled.append((await harness.prompt(session, text)).report["tokens"]["recalled"])
        await services.turns.append(session.tenant, session.id, exchange)
    return f"{statistics.median(added):.2f} ms ({statistics.mean(recalled):.0f} tokens)"


async def many_sessions(harness: Harness, writer: Writer, count: int) -> None:
    """Forks share their rows in the database, but each has its own index in the process."""
    parent = await harness.append(await harness.session(OPTIONS), writer.history(200))
    memory, process = cold_memory(harness), psutil.Process()
    gc.collect()
    before = process.memory_info().rss
    for number in range(1, count + 1):
        fork = await harness.services.sessions.fork(parent, parent.last_seq)
        await ask(harness, memory, fork, f"What did I say earlier about {' '.join(writer.words(4))}?")
        if number % (count // 4) == 0:
            grown = (process.memory_info().rss - before) / 2**20
            print(f"{number:,} sessions: {memory.nbytes / 2**20:.0f} MB counted, resident memory up {grown:.0f} MB")


async def run(sizes: list[int], sessions: int) -> None:
    writer = Writer()
    async with open_harness(Settings(embedder=None), open_services, "gpt-4o-mini") as harness:
        if sessions >= 4:
            await many_sessions(harness, writer, sessions)
        for size in sizes:
            session = await harness.append(await harness.session(OPTIONS), writer.history(size))
            question = f"What did I say earlier about {' '.join(writer.words(4))}?"
            print(f"{size:,} messages\n  cold turn: {await cold_turn(harness, session, question)}")
            for kind in ("statement", "question", "question about the past"):
                print(f"  {kind}: {await warm_turns(harness, session, writer, kind)}")
        session = await harness.session(OPTIONS)
        document = " ".join(writer.statement() for _ in range(10_000))[: 2**20]
        await harness.services.turns.append(session.tenant, session.id, writer.exchange(document))
        session = await harness.services.sessions.get(None, session.id)
        print(f"A megabyte that the worker has not indexed: {await cold_turn(harness, session, document[:50])}")


def main(
    messages: Annotated[list[int] | None, typer.Option(help="Session lengths; may be repeated.")] = None,
    sessions: Annotated[int, typer.Option(help="Active sessions for the test of the memory bound.")] = 10_000,
) -> None:
    asyncio.run(run(messages or [800, 20_000, 200_000], sessions))


if __name__ == "__main__":
    typer.run(main)
