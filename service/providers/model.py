"""One model: how it is called, and what its answers teach about its window and tokens."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

import orjson

from service.conversation.errors import LongtalkError, UpstreamFailed, UpstreamOverflow, UpstreamTimeout
from service.conversation.messages import Message, text_of
from service.conversation.replies import Call, Chunk, Reply, Usage
from service.conversation.settings.providers import Profile
from service.providers.adapters.chat import StreamReader, read_completion
from service.providers.assembly import ReplyAssembler
from service.providers.formatters import FORMATTERS, only_fields
from service.providers.refusals import Overflow, Refusal
from service.providers.truncation import TruncationDetector, Verdict
from service.providers.upstream import Upstream
from service.providers.window import Window
from service.tokens.counter import TokenCounter
from service.tokens.estimate import Calibration

_CHAT = "/chat/completions"
_STREAMING = {"stream": True, "stream_options": {"include_usage": True}}
_ESTIMATE_MARGIN = 0.05
_TRAILER_SECONDS = 0.05
# Calibrating on a wilder miss could leave no room for any prompt, and so no reply to learn better from.
_BELIEVABLE_MISS = 2
_YARDSTICK = "How much has calibration changed the count? " * 20

log = logging.getLogger(__name__)


class Model:
    def __init__(
        self, name: str, upstream_name: str, upstream: Upstream, profile: Profile, window: int, counter: TokenCounter
    ) -> None:
        self.name = name
        self.provider_kind = upstream.kind.name
        self.profile = profile
        self.counter = self._base_counter = counter
        self._upstream_name = upstream_name
        self._upstream = upstream
        self._window = Window(window)
        self._calibration = None if counter.exact else Calibration(counter)
        self._issued = {counter.name: (counter, 1.0)}
        """Each counter that a call may have been counted with, and what calibration had multiplied it by."""
        self._watch = TruncationDetector(self._recount, exact=counter.exact) if profile.may_truncate else None

    @property
    def window(self) -> int:
        """After UpstreamOverflow, read this again in the same task."""
        return self._window.size

    def format(self, messages: Sequence[Message]) -> list[Message]:
        """The messages as they are sent. Formatting them again changes nothing."""
        if self.profile.replayed_fields != "all":
            messages = only_fields(messages, self.profile.replayed_fields)
        formatted: list[Message] = FORMATTERS[self.profile.formatter].render(messages)["messages"]
        return formatted

    async def complete(self, call: Call) -> Reply:
        counter, cap = self._counter_of(call), self._cap(call)
        payload = self._payload(call.messages, call.params, cap)
        try:
            chunk = read_completion(await self._upstream.fetch(_CHAT, payload))
        except Refusal as refusal:
            if self._starts_alternating(refusal):
                return await self.complete(replace(call, counter_name=counter.name))
            raise self._translated(refusal, call, counter, cap, payload) from None
        probes: list[Usage] = []
        if await self._was_truncated(call, counter, chunk.usage, probes):
            raise self._too_long(call, "silently dropped a part of")
        if probes and chunk.usage:
            chunk.usage = _with_probes(chunk.usage, probes)
        self._window.forget_own_bound()
        assembler = ReplyAssembler()
        assembler.add([chunk])
        return assembler.reply(call, counter)

    async def stream(self, call: Call) -> AsyncGenerator[list[Chunk], None]:
        """The chunks of each network read. Closing the generator closes the connection."""
        counter, cap = self._counter_of(call), self._cap(call)
        payload = self._payload(call.messages, call.params | _STREAMING, cap)
        reader = StreamReader()
        try:
            async with aclosing(self._read(payload, reader)) as reads:
                async for chunks in reads:
                    yield chunks
        except Refusal as refusal:
            if refusal.status == 200 or not self._starts_alternating(refusal):
                raise self._translated(refusal, call, counter, cap, payload) from None
            async with aclosing(self.stream(replace(call, counter_name=counter.name))) as reads:
                async for chunks in reads:
                    yield chunks
            return
        # Usage comes last, when the reply has been passed on, so only later prompts gain from it.
        probes: list[Usage] = []
        await self._was_truncated(call, counter, reader.usage, probes)
        self._window.forget_own_bound()
        if probes and reader.usage:
            yield [Chunk({}, usage=_with_probes(reader.usage, probes))]

    def _counter_of(self, call: Call) -> TokenCounter:
        return self._issued[call.counter_name][0] if call.counter_name else self.counter

    async def _read(self, payload: bytes, reader: StreamReader) -> AsyncGenerator[list[Chunk], None]:
        silence, idle_since = self._upstream.settings.upstream_silence_seconds, None
        try:
            async with aclosing(self._upstream.stream(_CHAT, payload)) as reads:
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
            if not reader.finished:  # Otherwise only the usage is lost.
                raise
        if not reader.finished:
            raise UpstreamFailed(f"{self._upstream.label} ended its stream before the reply was finished.")

    def _cap(self, call: Call) -> int | None:
        if call.output_cap is None and not self.profile.always_cap:
            return None
        room = self.window - call.prompt_tokens
        if call.output_cap is None:
            if not self.counter.exact:
                room -= min(int(call.prompt_tokens * _ESTIMATE_MARGIN), room // 4)
            return max(min(room, self.profile.max_output_tokens or room), 1)
        return max(min(room, call.output_cap), 1)

    def _payload(self, messages: list[Message], params: dict[str, Any], cap: int | None) -> bytes:
        body = {**params, "model": self._upstream_name, "messages": self.format(messages)}
        if cap is not None:
            body[self.profile.cap_parameter] = cap
        return orjson.dumps(body)

    def _starts_alternating(self, refusal: Refusal) -> bool:
        """A name does not always show a strict template, but its refusal does."""
        if self.profile.formatter == "alternating" or not refusal.wants_alternation:
            return False
        self.profile = self.profile.model_copy(update={"formatter": "alternating"})
        return True

    def _translated(
        self, refusal: Refusal, call: Call, counter: TokenCounter, cap: int | None, payload: bytes
    ) -> LongtalkError:
        overflow = refusal.overflow(payload)
        if overflow is None:
            refusal.withhold_quotes([text_of(message) for message in call.messages])
            return self._upstream.explain(refusal)
        counted, typical = call.prompt_tokens, _is_text(call.messages)
        if typical and overflow.prompt and overflow.prompt <= _BELIEVABLE_MISS * counted:
            self._calibrate(call, counter, overflow.prompt)
            if self.counter.name != counter.name:  # The rebuilt prompt is counted in the new tokens.
                counted = self.counter.prompt(call.messages, call.params)
        self._window.learn(overflow, counted, call.output_cap or 0, cap or 0, typical=typical)
        return self._too_long(call, "refused")

    def _too_long(self, call: Call, verb: str) -> UpstreamOverflow:
        said = f"{self._upstream.label} {verb} a prompt of {call.prompt_tokens} tokens as too long for {self.name}."
        log.warning("%s Its window is taken as %d; set context_window if this recurs.", said, self.window)
        return UpstreamOverflow(said)

    async def _was_truncated(self, call: Call, counter: TokenCounter, usage: Usage | None, probes: list[Usage]) -> bool:
        """Learn from reported usage."""
        # Images, audio and files are counted too roughly to compare with.
        if usage is None or not (self._watch or self._calibration) or not _is_text(call.messages):
            return False
        counted, reported = call.prompt_tokens, usage.prompt_tokens
        _, scale = self._issued[counter.name]
        verdict = await self._watch.judge(call, scale, reported, probes) if self._watch else Verdict.WHOLE
        if verdict is Verdict.WHOLE:
            self._calibrate(call, counter, reported)
        elif verdict is Verdict.TRUNCATED:
            # Whole messages are dropped, so what was kept shows the window only where they are small.
            shows_window = max(map(counter.message, call.messages)) < reported
            overflow = Overflow(reported if shows_window else None)
            self._window.learn(overflow, counted, call.output_cap or 0, 0, typical=True)
        return verdict is Verdict.TRUNCATED

    def _calibrate(self, call: Call, counter: TokenCounter, reported: int) -> None:
        if self._calibration:
            self._calibration.observe(call.prompt_tokens, reported, counter.name)
            if self._calibration.counter.name != self.counter.name:
                self.counter = self._calibration.counter
                scale = self.counter.text(_YARDSTICK) / self._base_counter.text(_YARDSTICK)
                self._issued[self.counter.name] = (self.counter, scale)

    async def _recount(self, messages: list[Message], params: dict[str, Any]) -> Usage | None:
        """The provider's count of a prompt, at the price of a one-token reply."""
        try:
            return read_completion(await self._upstream.fetch(_CHAT, self._payload(messages, params, 1))).usage
        except (Refusal, UpstreamFailed):
            return None


def _with_probes(usage: Usage, probes: list[Usage]) -> Usage:
    return replace(usage, probes=len(probes), probe_prompt_tokens=sum(probe.prompt_tokens for probe in probes))


def _is_text(messages: list[Message]) -> bool:
    contents = [content for message in messages if type(content := message.get("content")) is list]
    return all(part.get("type") == "text" for content in contents for part in content)
