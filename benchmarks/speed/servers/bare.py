"""The floor: one SELECT, one call, one INSERT. No budget, no summary, no authentication."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import asyncpg
import orjson

from benchmarks.speed.plan import SYSTEM_PROMPT
from benchmarks.speed.servers.routes import DATABASE_URL, MODEL, POOL, RECENT_MESSAGES, make_app

_TABLE = "CREATE TABLE messages (session text, seq bigserial, role text, content text, PRIMARY KEY (session, seq))"
_RECENT = f"SELECT role, content FROM messages WHERE session = $1 ORDER BY seq DESC LIMIT {RECENT_MESSAGES}"
_INSERT = "INSERT INTO messages (session, role, content) SELECT $1, * FROM unnest($2::text[], $3::text[])"
_URL = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"


class Bare:
    def __init__(self, pool: asyncpg.Pool, http: aiohttp.ClientSession) -> None:
        self._pool = pool
        self._http = http

    async def append(self, session: str, messages: list[Any]) -> None:
        roles, contents = ([message[key] for message in messages] for key in ("role", "content"))
        await self._pool.execute(_INSERT, session, roles, contents)

    async def turn(self, session: str, content: str) -> str:
        async with self._http.post(_URL, data=await self._request(session, content, stream=False)) as response:
            reply: str = orjson.loads(await response.read())["choices"][0]["message"]["content"]
        await self._pool.execute(_INSERT, session, ("user", "assistant"), (content, reply))
        return reply

    async def stream(self, session: str, content: str) -> AsyncIterator[str]:
        pieces = []
        async with self._http.post(_URL, data=await self._request(session, content, stream=True)) as response:
            async for line in response.content:
                choices = orjson.loads(line[6:])["choices"] if line.startswith(b"data: {") else None
                if choices and (piece := choices[0]["delta"].get("content")):
                    pieces.append(piece)
                    yield piece
        await self._pool.execute(_INSERT, session, ("user", "assistant"), (content, "".join(pieces)))

    async def _request(self, session: str, content: str, *, stream: bool) -> bytes:
        recent = reversed(await self._pool.fetch(_RECENT, session))
        said: list[Any] = [("system", SYSTEM_PROMPT), *recent, ("user", content)]
        messages = [{"role": role, "content": text} for role, text in said]
        return orjson.dumps({"model": MODEL, "messages": messages, "stream": stream})


async def _skip_reset(_: object) -> None:
    """asyncpg's pool would spend a round trip on each release."""


@asynccontextmanager
async def _open() -> AsyncIterator[Bare]:
    async with (
        asyncpg.create_pool(DATABASE_URL, min_size=POOL, max_size=POOL, reset=_skip_reset) as pool,
        aiohttp.ClientSession(headers={"content-type": "application/json"}) as http,
    ):
        await pool.execute(_TABLE)
        yield Bare(pool, http)


app = make_app(_open)
