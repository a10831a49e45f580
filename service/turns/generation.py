"""The upstream call of one turn, and what has reached the client so far."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any, TypeVar

from service.conversation.messages import Message
from service.conversation.replies import Chunk, Reply
from service.providers.assembly import ReplyAssembler
from service.turns.composer import Draft
from service.turns.requests import ClientGone, Listener

T = TypeVar("T")

DROPPED = "client_disconnected"


class Generation:
    def __init__(self, draft: Draft, listener: Listener) -> None:
        self._draft = draft
        self._send = listener.send
        self._assembler = ReplyAssembler()
        self._reply: Reply | None = None
        self.begun = False
        """Whether the provider has produced something, and so will bill for it."""
        self.early_stop: dict[str, Any] | None = None
        self.stopped_tokens: int | None = None

    async def run(self) -> Reply:
        model, call = self._draft.model, self._draft.call
        if self._send is None:
            self._reply = await model.complete(call)
            self.begun = True
            return self._reply
        async with aclosing(model.stream(call)) as stream:
            async for chunks in stream:
                self._assembler.add(chunks)
                self.begun = self.begun or any(map(_says_something, chunks))
                if self.begun:
                    await self._send(chunks)
        self.begun = True
        self._reply = self._assembler.reply(call, self._draft.counter)
        return self._reply

    def so_far(self) -> Reply:
        return self._reply or self._assembler.reply(self._draft.call, self._draft.counter, DROPPED)


def _says_something(chunk: Chunk) -> bool:
    return any(value for key, value in chunk.delta.items() if key != "role")


def as_chunks(message: Message, logprobs: list[dict[str, Any]] | None, finish_reason: str) -> list[Chunk]:
    """A reply that is already whole, for a client that asked for a stream."""
    delta = dict(message)
    if calls := message.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    return [Chunk(delta, logprobs, finish_reason)]


async def unless_gone(gone: asyncio.Future[None] | None, work: Callable[[], Awaitable[T]]) -> T:
    """Only the upstream call is ever interrupted: a claim or a commit always runs to its end."""
    if gone is None:
        return await work()
    if gone.done():
        raise ClientGone
    running = True

    def interrupt(_: object) -> None:
        if running:
            scope.reschedule(0)

    try:
        async with asyncio.timeout(None) as scope:
            gone.add_done_callback(interrupt)
            return await work()
    except TimeoutError:
        if scope.expired():
            raise ClientGone from None
        raise
    finally:
        running = False
        gone.remove_done_callback(interrupt)
