"""Whether a turn costs the same at ten times the size, in each direction but the history's length."""

import re
from base64 import b64encode
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import cycle, islice
from math import prod
from random import Random
from statistics import mean

from PIL import Image
from sqlalchemy import text

from benchmarks.speed.client import Failed, Reply
from benchmarks.speed.comparison import Round, timed_round
from benchmarks.speed.lab import Lab, database_bytes
from benchmarks.speed.load import WARM_UP_TURNS, converse, interleaved, warm_up
from benchmarks.speed.recording import Recording, written_run
from benchmarks.speed.report import ratio, table
from benchmarks.speed.seeding import copy_sessions, database_of
from benchmarks.speed.systems import Longtalk
from service.conversation.messages import Message

_PHOTO_PIXELS = (320, 240)
_MESSAGES_A_REQUEST = 100
_FORKS_A_SUMMARY = 20
"""The worker catches up this often while a chain is made, so that its forks inherit summaries."""
_USER_SESSION_MESSAGES = 10
_ACTIVE_ROUND = 10
"""Times the turns of another round, so that each takes in some of the long sessions."""
_ACTIVE_MESSAGES = (10,) * 10 + (30,) * 6 + (100,) * 3 + (900,)
"""Of every twenty active sessions. Most chats are short, and the longest is past the default budget."""


@dataclass(frozen=True)
class Work:
    """One round's turns. They are written, and their sessions are ready, before the clock starts."""

    take: Callable[[], Awaitable[list[Reply]]]
    turns: int


Rounds = Callable[[Lab, Longtalk, int], AsyncGenerator[Work, None]]
"""Stores a history of some size and warms the process with it, and then gives one round after another."""


async def _steps(lab: Lab, longtalk: Longtalk, steps: int) -> AsyncGenerator[Work, None]:
    recording = Recording([written_run(lab.writer, 1 + WARM_UP_TURNS + lab.plan.rounds * lab.plan.turns)])
    script = recording.for_provider()
    # The recording goes on from the stored loop: its task is left out, and its first call is stored.
    session = await _session_with(lab, longtalk, [*written_run(lab.writer, steps)[1], script["replies"][0]])
    remaining = iter(recording.runs[0].steps[1:])

    async def play(count: int) -> list[Reply]:
        path = f"/v1/sessions/{session}/turns"
        return [await longtalk.client.send("POST", path, step.request) for step in islice(remaining, count)]

    await lab.provider.send("POST", "/recording", script)
    await longtalk.settle()
    await play(WARM_UP_TURNS)
    while True:
        await lab.provider.send("POST", "/recording", script)
        yield Work(partial(play, lab.plan.turns), lab.plan.turns)


async def _photos(lab: Lab, longtalk: Longtalk, photos: int) -> AsyncGenerator[Work, None]:
    random, log = Random(photos), []
    for _ in range(photos):
        words = {"type": "text", "text": lab.writer.text()}
        log += [{"role": "user", "content": [words, _photo(random)]}, {"role": "assistant", "content": words["text"]}]
    session = await _session_with(lab, longtalk, log)
    await warm_up(lab, longtalk, [session])
    while True:
        yield _turns_in(lab, longtalk, session)


async def _deep_fork(lab: Lab, longtalk: Longtalk, depth: int) -> AsyncGenerator[Work, None]:
    session = await _chain_of_forks(lab, longtalk, depth)
    while True:
        yield _turns_in(lab, longtalk, session)


async def _new_forks(lab: Lab, longtalk: Longtalk, depth: int) -> AsyncGenerator[Work, None]:
    """Each round adds its own forks to the chain, so that all rounds are at the same depth."""
    end = await _chain_of_forks(lab, longtalk, depth)

    async def fork_and_ask(lines: list[str]) -> list[Reply]:
        session, replies = end, []
        for line in lines:
            session = await _fork(longtalk, session)
            replies.append(await longtalk.turn(session, line))
            await longtalk.settle()  # A person takes longer to edit a message than the worker does to summarise.
        return replies

    while True:
        yield Work(partial(fork_and_ask, longtalk.script(lab.writer, [end], lab.plan.turns)[end]), lab.plan.turns)


async def _user_sessions(lab: Lab, longtalk: Longtalk, count: int) -> AsyncGenerator[Work, None]:
    """Each round is a new session of the user's."""
    settings = {"user": "ada", "context": longtalk.session_settings()["context"] | {"recall_scope": "user"}}
    stored = [await longtalk.open_session(lab.writer, _USER_SESSION_MESSAGES, **settings) for _ in range(count)]
    await warm_up(lab, longtalk, stored[-1:])
    past = [line for session in stored for line in longtalk.pasts[session]]
    while True:
        session = await longtalk.open_session(lab.writer, 0, **settings)
        longtalk.pasts[session] = past
        yield _turns_in(lab, longtalk, session)


async def _active_sessions(lab: Lab, longtalk: Longtalk, count: int) -> AsyncGenerator[Work, None]:
    """With the default budget. All take a turn in rotation, which is the worst order for a cache."""
    originals = [await longtalk.open_session(lab.writer, size, context={}) for size in _ACTIVE_MESSAGES[-count:]]
    await longtalk.settle()
    async with aclosing(database_of(longtalk)) as database:
        copies = await copy_sessions(database, originals, count)
        await database.execute(text("VACUUM ANALYZE"))
    longtalk.pasts |= {copy: longtalk.pasts[original] for copy, original in copies.items()}
    rotation, at_once = cycle(copies), min(lab.plan.sessions, count)

    async def rotate(scripts: list[dict[str, list[str]]]) -> list[Reply]:
        return [reply for lines in scripts for reply in await converse(longtalk.turn, lines)]

    def work(turns: int) -> Work:
        scripts = [longtalk.script(lab.writer, list(islice(rotation, at_once)), 1) for _ in range(0, turns, at_once)]
        return Work(partial(rotate, scripts), len(scripts) * at_once)

    await work(count).take()
    while True:
        yield work(_ACTIVE_ROUND * lab.plan.turns)


_DIRECTIONS: dict[str, tuple[Rounds, int]] = {
    "steps in one tool loop": (_steps, 200),
    "photos in the history": (_photos, 20),
    "fork depth": (_deep_fork, 100),
    "fork depth, forking for each turn": (_new_forks, 100),
    "sessions of one user, recalled together": (_user_sessions, 100),
    "active sessions": (_active_sessions, 500),
}
"""Each with its smaller size."""


async def run(lab: Lab) -> None:
    chosen = {name: each for name, each in _DIRECTIONS.items() if re.search(lab.plan.only, name)}
    if not chosen:
        raise Failed(f"`--only` matches none of: {'; '.join(_DIRECTIONS)}.")
    # Each size has a server and a database of its own, so that neither evicts the other from a cache.
    async with lab.longtalk() as small, lab.longtalk() as large:
        rows = []
        for name, (rounds, usual) in chosen.items():
            size = max(round(usual * lab.plan.scale), 1)
            rows.append((name, *await _compare(lab, rounds, {size: small, 10 * size: large})))
    pairs = ("CPU ms a turn", "Postgres CPU ms", "prompt tokens", "MB stored")
    title = f"A size and ten times that; means of {lab.plan.rounds} rounds, the worker's CPU included"
    table(title, ("what grows", "sizes", "times the CPU", *pairs), rows)


async def _compare(lab: Lab, rounds: Rounds, servers: dict[int, Longtalk]) -> tuple[object, ...]:
    sizes = tuple(servers)
    before = {each: await database_bytes(servers[each]) for each in sizes}
    done: dict[int, list[Round]] = {each: [] for each in sizes}
    stored_mb: dict[int, float] = {}
    async with AsyncExitStack() as stack:
        works = {each: await stack.enter_async_context(aclosing(rounds(lab, servers[each], each))) for each in sizes}
        for each in interleaved(sizes, lab.plan.rounds):
            longtalk, work = servers[each], await anext(works[each])
            await longtalk.settle()
            stored_mb.setdefault(each, (await database_bytes(longtalk) - before[each]) / 1e6)
            label = f"flat-{rounds.__name__.strip('_')}-{each}"
            done[each].append(await timed_round(lab, longtalk, label, work.take, work.turns, 2 * work.turns))
    await lab.provider.send("POST", "/recording", {})

    def cpu_ms(part: str) -> list[float]:
        return [mean(one.cpu_ms[part] for one in done[each]) for each in sizes]

    tokens = [round(mean(one.prompt_tokens for one in done[each])) for each in sizes]
    small, large = cpu_ms("server")
    return sizes, ratio(large, small), (small, large), tuple(cpu_ms("postgres")), tuple(tokens), (*stored_mb.values(),)


def _turns_in(lab: Lab, longtalk: Longtalk, session: str) -> Work:
    lines = longtalk.script(lab.writer, [session], lab.plan.turns)
    return Work(partial(converse, longtalk.turn, lines), lab.plan.turns)


async def _session_with(lab: Lab, longtalk: Longtalk, log: list[Message]) -> str:
    session = await longtalk.open_session(lab.writer, 0)
    for start in range(0, len(log), _MESSAGES_A_REQUEST):
        some = log[start : start + _MESSAGES_A_REQUEST]
        await longtalk.client.send("POST", f"/v1/sessions/{session}/messages", {"messages": some})
    return session


async def _chain_of_forks(lab: Lab, longtalk: Longtalk, depth: int) -> str:
    """The last of them. Each has added one exchange."""
    session = await longtalk.open_session(lab.writer, 0)
    for done in range(depth):
        await longtalk.append(lab.writer, session, 2)
        if not done % _FORKS_A_SUMMARY:
            await longtalk.settle()
        session = await _fork(longtalk, session)
    await warm_up(lab, longtalk, [session])
    return session


async def _fork(longtalk: Longtalk, session: str) -> str:
    fork: str = (await longtalk.client.call("POST", f"/v1/sessions/{session}/fork", {}))["id"]
    longtalk.pasts[fork] = longtalk.pasts[session]
    return fork


def _photo(random: Random) -> dict[str, object]:
    encoded = BytesIO()
    Image.frombytes("RGB", _PHOTO_PIXELS, random.randbytes(3 * prod(_PHOTO_PIXELS))).save(encoded, "JPEG")
    return {
        "type": "image_url",
        "image_url": {"url": f"data:image/jpeg;base64,{b64encode(encoded.getvalue()).decode()}"},
    }
