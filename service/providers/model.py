"""One model at one provider, and a call to it: sent, tried again where that is safe, and learnt from."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import orjson
from cachetools import TTLCache

from service.conversation.errors import LongtalkError, UpstreamFailed, UpstreamOverflow, UpstreamTimeout
from service.conversation.messages import Message
from service.conversation.replies import Call, Chunk, Reply, Usage
from service.conversation.settings.providers import Profile
from service.providers import repairs
from service.providers.adapters.chat_messages import chat_messages
from service.providers.adapters.protocol import Request
from service.providers.adapters.reader import ReplyReader
from service.providers.adapters.registry import ADAPTERS
from service.providers.assembly import ReplyAssembler, says_something
from service.providers.cache_markers import cache_params, marked
from service.providers.parameters import Omission, RefusedParameters, changed_profile, without_sampling
from service.providers.parts import texts_of
from service.providers.refusals import Refusal
from service.providers.repairs import Repair
from service.providers.retries import seconds_before_retry
from service.providers.sendable import sendable
from service.providers.sizing import Sizing
from service.providers.upstream import BrokenOff, Upstream
from service.tokens.counter import TokenCounter

_MOST_CHANGES = 16
"""Changed requests for one call. Each is refused without charge, but takes a round trip."""
_REPAIR_SECONDS = 1800
"""How long a conversation's repair is kept. An image that could not be fetched may come back."""
_MOST_REPAIRED = 1024
_TRAILER_SECONDS = 0.05
_NO_REPAIR = Repair()

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Attempt:
    """A call on its way, with the changes that its refusals have led to."""

    call: Call
    counter: TokenCounter
    profile: Profile
    repair: Repair
    omitted: set[Omission] = field(default_factory=set)
    untried: list[Repair] | None = None
    retries: int = 0
    changes: int = 0
    first_refusal: Refusal | None = None
    cap: int | None = None
    body: dict[str, Any] = field(default_factory=dict)
    payload: bytes = b""


class Model:
    def __init__(
        self,
        name: str,
        upstream_name: str,
        upstream: Upstream,
        profile: Profile,
        window: int,
        counter: TokenCounter,
        *,
        fixed: frozenset[str],
        when_gone: Callable[[LongtalkError], LongtalkError],
    ) -> None:
        """`fixed` names the profile's fields that the operator set. `when_gone` explains a model that is not served."""
        self.name = name
        self.provider_kind = upstream.kind.name
        self.profile = profile
        self._upstream_name = upstream_name
        self._upstream = upstream
        self._fixed = fixed
        self._when_gone = when_gone
        self._sizing = Sizing(window, counter, may_truncate=profile.may_truncate)
        self._refused = RefusedParameters()
        self._repairs: TTLCache[str, Repair] | None = None

    @property
    def window(self) -> int:
        """After UpstreamOverflow, read this again in the same task."""
        return self._sizing.window.size

    @property
    def counter(self) -> TokenCounter:
        """Any reply may recalibrate it."""
        return self._sizing.counter

    def format(self, messages: Sequence[Message]) -> list[Message]:
        """The messages as they are sent, in Chat Completions' shape. Formatting them again changes nothing."""
        return chat_messages(messages, self.profile) if self.profile.api == "chat" else sendable(messages).messages

    async def complete(self, call: Call) -> Reply:
        """What is billed beside the reply, or in its place, is added to `call.discarded`."""
        attempt = self._begin(call)
        while True:
            try:
                reply = await self._fetch(attempt)
                break
            except (Refusal, UpstreamFailed) as error:
                await self._recover(attempt, error)
        try:
            if await self._learn(attempt, None if reply.usage.estimated else reply.usage):
                raise self._too_long(call, "silently dropped a part of")
        except BaseException:
            call.discarded.append(reply.usage)
            raise
        return reply

    async def stream(self, call: Call) -> AsyncGenerator[list[Chunk], None]:
        """The chunks of each network read, from the first that says something. Closing it closes the connection.

        Once it has yielded, nothing is tried again, and the usage is the reader's to record. All else that is billed
        is added to `call.discarded`.
        """
        attempt = self._begin(call)
        while True:
            reader = ADAPTERS[attempt.profile.api].reader(call.params)
            held: list[Chunk] | None = []
            try:
                async with aclosing(self._read(attempt, reader)) as reads:
                    async for chunks in reads:
                        if held is None:
                            yield chunks
                        elif reader.failure is None and any(map(says_something, chunks)):
                            chunks, held = held + chunks, None
                            yield chunks
                        else:
                            held += chunks
                break
            except BaseException as error:
                if held is not None:
                    self._discard(attempt, held, error)
                if not isinstance(error, Refusal | UpstreamFailed):
                    raise
                if held is None:
                    raise self._explained(attempt, error) from None
                await self._recover(attempt, error)
        if held:
            yield held
        # Usage comes last, when the reply has been passed on, so only later prompts gain from it.
        await self._learn(attempt, reader.usage)

    def _begin(self, call: Call) -> _Attempt:
        repair = self._repairs.get(call.conversation or "", _NO_REPAIR) if self._repairs is not None else _NO_REPAIR
        return _Attempt(call, self._sizing.counter_of(call), self.profile, repair)

    def _encode(self, attempt: _Attempt, *, stream: bool) -> tuple[str, Mapping[str, str]]:
        """Make the attempt's payload, and give the path and headers that it goes with."""
        call, profile, upstream = attempt.call, attempt.profile, self._upstream
        adapter = ADAPTERS[profile.api]
        messages = call.messages if attempt.repair is _NO_REPAIR else attempt.repair.apply(call)
        messages = marked(call, messages, profile.prefix_cache)
        params = without_sampling(cache_params(call, profile.prefix_cache), profile)
        attempt.cap = self._sizing.cap(call, profile)
        attempt.body = adapter.body(Request(self._upstream_name, profile, messages, params, attempt.cap, stream))
        self._refused.remove(attempt.body, attempt.omitted)
        attempt.payload = orjson.dumps(attempt.body)
        return adapter.path(upstream.base_url or ""), adapter.headers(upstream.key, attempt.body)

    async def _fetch(self, attempt: _Attempt) -> Reply:
        path, headers = self._encode(attempt, stream=False)
        reader = ADAPTERS[attempt.profile.api].reader(attempt.call.params)
        chunks: list[Chunk] = []
        try:
            chunks = reader.whole(await self._upstream.fetch(path, attempt.payload, headers=headers))
            if reader.failure:
                raise reader.failure
        except BaseException as error:
            self._discard(attempt, chunks, error)
            raise
        return _assembled(attempt, chunks)

    async def _read(self, attempt: _Attempt, reader: ReplyReader) -> AsyncGenerator[list[Chunk], None]:
        path, headers = self._encode(attempt, stream=True)
        silence, idle_since = self._upstream.settings.upstream_silence_seconds, None
        try:
            async with aclosing(self._upstream.stream(path, attempt.payload, headers)) as reads:
                async for read in reads:
                    if chunks := reader.feed(read):
                        idle_since = None
                        yield chunks
                    elif idle_since is None:
                        idle_since = time.monotonic()
                    elif time.monotonic() - idle_since > silence:
                        raise UpstreamTimeout(f"{self._upstream.label} sent only keep-alives for {silence:g} seconds.")
                    if reader.done:
                        # Reading the body's end lets the connection be used again.
                        with suppress(TimeoutError):
                            async with asyncio.timeout(_TRAILER_SECONDS):
                                await anext(reads, None)
                        break
            if chunks := reader.feed(b"\n"):
                yield chunks
        except UpstreamFailed:
            if not (reader.finished or reader.failure):  # Otherwise only the usage is lost.
                raise
        if reader.failure:
            raise reader.failure
        if not reader.finished:
            raise BrokenOff(f"{self._upstream.label} ended its stream before the reply was finished.")

    def _discard(self, attempt: _Attempt, chunks: list[Chunk], error: BaseException) -> None:
        """A provider bills a prompt that it has begun to work on, whether or not anyone waits for the reply."""
        was_at_work = isinstance(error, UpstreamTimeout | asyncio.CancelledError | BrokenOff)
        if was_at_work or any(chunk.usage or says_something(chunk) for chunk in chunks):
            attempt.call.discarded.append(_assembled(attempt, chunks).usage)

    async def _recover(self, attempt: _Attempt, error: Refusal | UpstreamFailed) -> None:
        """Return when the attempt is worth sending again. Otherwise raise the error that the caller gets."""
        if isinstance(error, Refusal):
            error.sent = attempt.payload
            if overflow := error.overflow():
                self._sizing.learn_overflow(attempt.call, attempt.counter, overflow, attempt.cap)
                raise self._too_long(attempt.call, "refused") from None
            if attempt.changes < _MOST_CHANGES and await self._change(attempt, error):
                attempt.first_refusal = attempt.first_refusal or error
                attempt.changes += 1
                return
        if (wait := seconds_before_retry(error, attempt.retries, self._upstream.settings.upstream_retries)) is None:
            raise self._explained(attempt, error) from None
        attempt.retries += 1
        await asyncio.sleep(wait)

    async def _change(self, attempt: _Attempt, refusal: Refusal) -> bool:
        """Change the attempt as the refusal suggests, if it suggests anything."""
        call = attempt.call
        if refusal.is_about_request and (profile := changed_profile(refusal, attempt.profile, self._fixed)):
            attempt.profile = profile
            return True
        if refusal.status in (400, 422) and (omission := self._refused.named_by(refusal, attempt.body)):
            attempt.omitted.add(omission)
            return True
        if not refusal.is_about_request or call.new_messages is None or _names_a_parameter(refusal, call):
            return False
        repair = repairs.without_named_attachments(call, attempt.repair, refusal)
        if repair == attempt.repair and refusal.is_filtered and attempt.untried is None:
            repair = await repairs.without_filtered(call, repair, partial(self._is_filtered, attempt))
        if repair == attempt.repair:
            if attempt.untried is None:
                attempt.untried = [
                    each for each in dict.fromkeys(repairs.candidates(call, repair, refusal)) if each != repair
                ]
            if not attempt.untried:
                return False
            repair = attempt.untried.pop(0)
        attempt.repair = repair
        return True

    async def _learn(self, attempt: _Attempt, usage: Usage | None) -> bool:
        """Keep the changes that got the call through. True if its usage shows that the prompt was truncated."""
        call = attempt.call
        if attempt.changes:
            self._keep_changes(attempt)
        is_as_counted = attempt.repair is _NO_REPAIR
        if is_as_counted and await self._sizing.learn_usage(
            call, attempt.counter, usage, partial(self._recount, attempt)
        ):
            return True
        self._sizing.window.forget_own_bound()
        return False

    def _keep_changes(self, attempt: _Attempt) -> None:
        self.profile = attempt.profile
        if attempt.omitted:
            self._refused.remember(attempt.omitted)
            names = ", ".join(sorted(name for name, _ in attempt.omitted))
            log.warning("%s refused %s as it was sent, so calls now go without it.", self.name, names)
        if attempt.repair is not _NO_REPAIR and (conversation := attempt.call.conversation):
            self._repairs = self._repairs or TTLCache(_MOST_REPAIRED, _REPAIR_SECONDS)
            self._repairs[conversation] = attempt.repair
            log.warning("%s refused a stored message of %s, so a simpler form of it is sent.", self.name, conversation)

    async def _probe(self, attempt: _Attempt, messages: list[Message], params: dict[str, Any]) -> Usage:
        """Send a prompt for the shortest reply, to see what the provider makes of it."""
        call = Call(messages, attempt.counter.prompt(messages, params), params, 1, discarded=attempt.call.discarded)
        usage = (await self._fetch(replace(attempt, call=call, repair=_NO_REPAIR))).usage
        call.discarded.append(usage)
        return usage

    async def _recount(self, attempt: _Attempt, messages: list[Message], params: dict[str, Any]) -> int | None:
        try:
            usage = await self._probe(attempt, messages, params)
        except (Refusal, UpstreamFailed):
            return None
        return None if usage.estimated else usage.prompt_tokens

    async def _is_filtered(self, attempt: _Attempt, text: str) -> bool:
        try:
            await self._probe(attempt, [{"role": "user", "content": text}], {})
        except Refusal as refusal:
            return refusal.is_filtered
        return False

    def _explained(self, attempt: _Attempt, error: Refusal | UpstreamFailed) -> LongtalkError:
        if not isinstance(error, Refusal):
            return error
        error.sent = error.sent or attempt.payload
        # After a repair, or on an API that the provider lacks, a refusal would name a fault that is not the caller's.
        if attempt.first_refusal and error.is_about_request and (attempt.untried is not None or error.status == 404):
            error = attempt.first_refusal
        explained = self._upstream.explain(error, texts_of(attempt.call.messages))
        return self._when_gone(explained) if explained.code == "model_not_found" else explained

    def _too_long(self, call: Call, verb: str) -> UpstreamOverflow:
        said = f"{self._upstream.label} {verb} a prompt of {call.prompt_tokens} tokens as too long for {self.name}."
        log.warning("%s Its window is taken as %d; set context_window if this recurs.", said, self.window)
        return UpstreamOverflow(said)


def _assembled(attempt: _Attempt, chunks: list[Chunk]) -> Reply:
    assembler = ReplyAssembler()
    assembler.add(chunks)
    return assembler.reply(attempt.call, attempt.counter)


def _names_a_parameter(refusal: Refusal, call: Call) -> bool:
    """Whether the fault lies outside the messages, by the refusal's `param` or the word that its text opens with."""
    path = re.split(r"[\s.:\[]", (refusal.param or refusal.text).strip("'`\""), maxsplit=1)[0].strip("'`\"")
    return path in call.params or path in ("model", "max_tokens", "text", "output_config")
