"""What the adapters' readers share: server-sent events, finish reasons, and checks on an answer's shape."""

import re
import secrets
from abc import ABC, abstractmethod
from typing import Any, TypeVar

from service.conversation.errors import UpstreamFailed
from service.conversation.jsontext import loads
from service.conversation.replies import Chunk, Usage
from service.providers.refusals import Refusal

T = TypeVar("T")

WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError)
_LONGEST_FRAME_BYTES = 32 * 2**20
_MOST_TOKENS = 10**8
"""No real call uses more, and the usage table's sums must not overflow."""

_FINISH_REASONS = {
    synonym: reason
    for reason, synonyms in {
        "stop": "stop end_turn stop_sequence eos eos_token normal complete",
        "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
        "tool_calls": "tool_calls tool_use",
        "content_filter": "content_filter refusal sensitive safety recitation prohibited_content",
    }.items()
    for synonym in synonyms.split()
}
_FAILED = re.compile(
    r"error|fail|abort|cancel|interrupt|time_?d?_?out|insufficient|exhaust|overload|unavailable|malformed|exception"
)


class ReplyReader(ABC):
    """A reader of one answer, whole or streamed. Whatever is not the expected shape raises UpstreamFailed."""

    def __init__(self) -> None:
        self.done = False
        """No more events will come."""
        self.finished = False
        """The reply is whole, though its usage may still come."""
        self.failure: Refusal | None = None
        """An error that came after HTTP 200. Reading goes on, since what was billed may follow."""
        self.usage: Usage | None = None
        self._partial = bytearray()

    def whole(self, raw: bytes) -> list[Chunk]:
        """A reply that was not streamed, as the chunks that would have streamed it."""
        is_error = False
        try:
            answer = loads(raw)
            is_error = _is_error(answer)
            return self._answer(answer)  # A failed reply may still say what it used.
        except WRONG_SHAPE:
            raise Refusal(200, answer) if is_error else garbage() from None

    def feed(self, read: bytes) -> list[Chunk]:
        """The chunks that this network read completes, however it cuts the events."""
        if b"\n" not in read:
            self._partial += read
            if len(self._partial) > _LONGEST_FRAME_BYTES:
                raise garbage()
            return []
        lines = read.split(b"\n")
        if self._partial:
            lines[0] = bytes(self._partial) + lines[0]
        self._partial[:] = lines.pop()
        was_finished = self.finished
        try:
            return [chunk for line in lines if line and line[:6] != b"event:" and (chunk := self._line(line))]
        except (*WRONG_SHAPE, UpstreamFailed):
            self.finished = was_finished  # This read's text is lost.
            raise garbage() from None

    @abstractmethod
    def _answer(self, answer: dict[str, Any]) -> list[Chunk]: ...

    @abstractmethod
    def _event(self, event: dict[str, Any]) -> Chunk | None: ...

    def _finish(self, given: Any) -> str | None:
        """The reason in Chat Completions' words. One that names a failure fails the reply, whatever text came."""
        word = expect(given, str).lower()
        if word not in _FINISH_REASONS and _FAILED.search(word):
            self.failure = Refusal(200, f"the reply ended with {word[:64]}")
            return None
        self.finished = True
        return _FINISH_REASONS.get(word, word)

    def _fail(self, error: Any) -> None:
        self.failure, self.done = Refusal(200, error), True

    def _line(self, line: bytes) -> Chunk | None:
        if self.done:
            return None
        if line[:5] != b"data:":
            if line.startswith((b"error:", b"{")):  # llama.cpp's error field; an error that is no stream at all
                self._fail(loads(line.removeprefix(b"error:")))
            elif not (line.isspace() or line.startswith((b":", b"id:", b"retry:"))):
                raise garbage()
        elif len(line) < 16 and (word := line[5:].strip()) in (b"[DONE]", b""):
            self.done = bool(word)
        elif _is_error(event := loads(line[5:])):
            self._fail(event)
        else:
            return self._event(event)
        return None


def _is_error(answer: Any) -> bool:
    return isinstance(answer, list) or answer.get("error") or answer.get("object") == "error"


def garbage() -> UpstreamFailed:
    return UpstreamFailed("The provider's answer is not in the shape of its API. Check its base URL and `api`.")


def expect(value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise garbage()
    return value


def tokens_in(figures: Any, name: str) -> int:
    value = figures.get(name) if isinstance(figures, dict) else None
    return value if type(value) is int and 0 < value < _MOST_TOKENS else 0


def read_openai_usage(usage: Any, prompt_name: str = "prompt", reply_name: str = "completion") -> Usage | None:
    """None where the provider reported nothing usable; some send zeros."""
    if not (prompt := tokens_in(usage, f"{prompt_name}_tokens")):
        return None
    details = usage.get(f"{prompt_name}_tokens_details")
    cached = min(tokens_in(details, "cached_tokens") or tokens_in(usage, "prompt_cache_hit_tokens"), prompt)
    written = tokens_in(details, "cache_write_tokens") or tokens_in(details, "cache_creation_input_tokens")
    # Gemini bills its thinking, but shows it only in the total.
    completion = max(tokens_in(usage, f"{reply_name}_tokens"), tokens_in(usage, "total_tokens") - prompt)
    reasoning = tokens_in(usage.get(f"{reply_name}_tokens_details"), "reasoning_tokens")
    return Usage(prompt, completion, cached, reasoning, cache_write_tokens=min(written, prompt - cached))


def read_logprobs(given: Any) -> list[dict[str, Any]] | None:
    return [each for each in given or () if type(each.get("logprob")) in (float, int)] or None


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"
