"""The upstream call of one turn, and what has reached the client so far."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar

from service.conversation.errors import InvalidRequest, LongtalkError, UpstreamFailed, UpstreamOverflow
from service.conversation.messages import Message
from service.conversation.options import EarlyStopOptions
from service.conversation.replies import Chunk, Reply, Usage
from service.early_stop.rule import LOW_CONFIDENCE, EarlyStop, estimate_saving, why_unstoppable
from service.providers.assembly import ReplyAssembler, says_something
from service.turns.composer import Draft
from service.turns.requests import ClientGone, Listener

T = TypeVar("T")

DROPPED = "client_disconnected"
CANCELLED = "cancelled"
"""The finish reasons of a reply that its client cut short."""


class Generation:
    def __init__(self, draft: Draft, listener: Listener) -> None:
        self.made_at = time.perf_counter()
        self._draft = draft
        self._send = listener.send
        self._passed = self._received = ReplyAssembler()
        """What the client gets, and what the provider bills. They differ only under early stop."""
        self._speaking = False
        self._reply: Reply | None = None
        self.begun = False
        """Whether the provider has produced something, and so will bill for it."""
        self.early_stop: dict[str, Any] | None = None
        self.stopped_tokens: int | None = None

    async def run(self) -> Reply:
        options = self._draft.options.early_stop
        self._reply = await (self._whole() if options is None else self._while_sure(options))
        self.begun = True
        return self._reply

    @property
    def has_spoken(self) -> bool:
        """Whether any of the reply has gone out to the client, after which no other try can replace it."""
        return self._speaking and self._send is not None

    def unanswered_usage(self) -> list[Usage]:
        """All that a turn which got no reply is billed for."""
        return self._draft.call.discarded + ([self.so_far().usage] if self.begun else [])

    def total_usage(self, last: Usage) -> Usage:
        """Of all the calls that went into the reply, given that of the last."""
        return last

    def so_far(self, finish_reason: str = DROPPED) -> Reply:
        return self._reply or self._assembled(finish_reason)

    async def _whole(self) -> Reply:
        model, call = self._draft.model, self._draft.call
        if self._send is None:
            return await model.complete(call)
        async with aclosing(model.stream(call)) as stream:
            async for chunks in stream:
                self.begun = True
                await self._pass_on(chunks)
        return self._assembled()

    async def _while_sure(self, options: EarlyStopOptions) -> Reply:
        model, params = self._draft.model, self._draft.call.params
        report = {"threshold": options.threshold, "patience": options.patience}
        self.early_stop = report | {"active": True, "stopped": False, "reason": None}
        reason = why_unstoppable(params) or (None if model.profile.logprobs else "no_logprobs")
        if reason is None:
            try:
                return await self._watched(EarlyStop(options), self.early_stop)
            except (InvalidRequest, UpstreamFailed) as error:
                if self.begun or params.get("logprobs") or not _may_refuse_logprobs(error):
                    raise
            self._passed = self._received = ReplyAssembler()
            reason = "logprobs_refused"
        self.early_stop.update(active=False, reason=reason)
        return await self._whole()

    async def _watched(self, watch: EarlyStop, report: dict[str, Any]) -> Reply:
        """Even a plain turn is streamed from the provider, since only a stream can be ended."""
        model, call = self._draft.model, self._draft.call
        self._received = ReplyAssembler()
        async with aclosing(model.stream(replace(call, params=call.params | {"logprobs": True}))) as stream:
            async for chunks in stream:
                self._received.add(chunks)
                self.begun = True
                last = self._as_asked(watch.feed(chunks))
                if watch.stopped:
                    break
                await self._pass_on(last)
        # The provider's connection is closed by now, so a slow client adds nothing to the bill.
        await self._pass_on(last if watch.stopped else self._as_asked(watch.rest()))
        if not watch.stopped:
            if not watch.saw_logprobs:
                report.update(active=False, reason="no_logprobs")
            return self._assembled()
        reply = self._assembled(LOW_CONFIDENCE)
        window_room = model.window - call.prompt_tokens
        was_written = watch.finish_reason or any(chunk.finish_reason for chunk in chunks)
        room = 0 if was_written else min(call.output_cap or window_room, window_room)
        self.stopped_tokens = estimate_saving(reply.usage.completion_tokens, room)
        report.update(stopped=True, reason=LOW_CONFIDENCE, estimated_saved_tokens=self.stopped_tokens)
        return reply

    def _as_asked(self, chunks: list[Chunk]) -> list[Chunk]:
        if not self._draft.call.params.get("logprobs"):
            for chunk in chunks:
                chunk.logprobs = None
        return chunks

    async def _pass_on(self, chunks: list[Chunk]) -> None:
        self._passed.add(chunks)
        self._speaking = self._speaking or any(map(says_something, chunks))
        if self._send and self._speaking and chunks:
            await self._send(chunks)

    def _assembled(self, finish_reason: str | None = None) -> Reply:
        call, counter = self._draft.call, self._draft.counter
        reply = self._passed.reply(call, counter, finish_reason)
        if self._received is self._passed:
            return reply
        return replace(reply, usage=self._received.reply(call, counter).usage)


def _may_refuse_logprobs(error: LongtalkError) -> bool:
    """Providers say so with a 400 in any words, a 403 (OpenAI) or a 500 that names them."""
    if isinstance(error, UpstreamOverflow):
        return False
    return isinstance(error, InvalidRequest) or error.code == "upstream_key_refused" or "logprob" in error.message


def as_chunks(message: Message, logprobs: list[dict[str, Any]] | None, finish_reason: str) -> list[Chunk]:
    """A reply that is already whole, for a client that asked for a stream."""
    delta = dict(message)
    if calls := message.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    return [Chunk(delta, logprobs, finish_reason)]


async def unless_gone(gone: asyncio.Future[Any] | None, work: Callable[[], Awaitable[T]]) -> T:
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
