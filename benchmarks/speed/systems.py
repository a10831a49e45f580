"""The systems under test. All answer the same three routes, so one driver serves them."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.speed.client import REQUEST_SECONDS, Client, Failed, Reply
from benchmarks.speed.plan import SYSTEM_PROMPT
from benchmarks.speed.text import Message, Writer

BATCH = 1000
_NOTED_A_BATCH = 50

OnFirstToken = Callable[[], object] | None


def batches(writer: Writer, messages: int, past: list[str]) -> Iterator[list[Message]]:
    """A history in parts that one request holds. Some of its text is added to `past`, for turns to ask about."""
    for done in range(0, messages, BATCH):
        batch = writer.dialogue(min(BATCH, messages - done))
        past += [message["content"] for message in batch[:_NOTED_A_BATCH]]
        yield batch


@dataclass
class System:
    name: str
    pid: int
    client: Client
    database_url: str
    log_table: str
    """The table that gains rows with each turn."""
    row_for_each: str
    """What one of those rows holds: a "turn" or a "message"."""
    asking: int
    pasts: dict[str, list[str]] = field(default_factory=dict, init=False)

    async def open_session(self, writer: Writer, messages: int, **settings: Any) -> str:
        session: str = (await self.client.call("POST", "/v1/sessions", self.session_settings() | settings))["id"]
        await self.append(writer, session, messages)
        return session

    async def append(self, writer: Writer, session: str, messages: int) -> None:
        for batch in batches(writer, messages, self.pasts.setdefault(session, [])):
            await self.client.send("POST", f"/v1/sessions/{session}/messages", {"messages": batch})

    async def turn(self, session: str, content: str) -> Reply:
        return await self.client.send("POST", f"/v1/sessions/{session}/turns", {"content": content})

    async def stream(self, session: str, content: str, on_first_token: OnFirstToken = None, **more: Any) -> Reply:
        body = {"content": content, "stream": True, **more}
        return self.ended(await self.client.send("POST", f"/v1/sessions/{session}/turns", body, None, on_first_token))

    def ended(self, stream: Reply) -> Reply:
        if b"event: done" not in stream.body:
            raise Failed(f"A stream from {self.name} ended with {stream.body[-300:]!r}.")
        return stream

    def script(self, writer: Writer, sessions: list[str], turns: int) -> dict[str, list[str]]:
        """What each session will say, written before the clock starts."""
        return {session: writer.lines(turns, self.pasts[session], self.asking) for session in sessions}

    def session_settings(self) -> dict[str, Any]:
        return {}

    async def settle(self) -> None:
        """Wait until no background work is owed."""


@dataclass
class Longtalk(System):
    """`client` holds a tenant's key."""

    admin: Client
    strategy: str
    budget: int
    folder: Path
    environment: dict[str, str]
    ready_seconds: float

    def session_settings(self) -> dict[str, Any]:
        return {"system": SYSTEM_PROMPT, "context": {"strategy": self.strategy, "max_prompt_tokens": self.budget}}

    async def detach(self, session: str, content: str, on_first_token: OnFirstToken = None) -> Reply:
        return await self.stream(session, content, on_first_token, detach=True)

    async def settle(self) -> None:
        deadline, pause = time.monotonic() + REQUEST_SECONDS, 0.02
        while (jobs := await self.admin.call("GET", "/admin/jobs?failed=true&limit=1"))["owed"]:
            if jobs["failed"] or time.monotonic() > deadline:
                raise Failed(f"Longtalk's worker did not catch up: {jobs}")
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, 0.5)
