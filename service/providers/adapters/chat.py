"""Providers' answers, read from bytes. Whatever is not the expected shape raises UpstreamFailed."""

import secrets
from typing import Any

import orjson

from service.conversation.errors import UpstreamFailed
from service.conversation.jsontext import loads, nests_deeper
from service.conversation.messages import PRIVATE_FIELD, Message
from service.conversation.replies import Chunk, Usage
from service.providers.refusals import Refusal

WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError)
_LONGEST_FRAME = 32 * 2**20
_DEEPEST_FIELD = 32
_MOST_TOKENS = 10**8
_TEXT_FIELDS = frozenset({"role", "content", "refusal", "reasoning_content", "reasoning"})


def garbage() -> UpstreamFailed:
    return UpstreamFailed("The provider's answer is not in the shape of OpenAI's API. Check its base URL.")


def read_completion(raw: bytes) -> Chunk:
    """A whole reply, as the one chunk that would have streamed it."""
    try:
        answer = loads(raw)
        if isinstance(answer, list) or answer.get("error") or answer.get("object") == "error":
            raise Refusal(200, answer)
        choice = answer["choices"][0]
        message = choice["message"]
        for index, call in enumerate(message.get("tool_calls") or ()):
            call["index"] = index
        chunk = _chunk(choice, message, answer.get("usage"))
    except WRONG_SHAPE:
        raise garbage() from None
    chunk.finish_reason = chunk.finish_reason or ("tool_calls" if message.get("tool_calls") else "stop")
    return chunk


def read_usage(usage: Any) -> Usage | None:
    """None where the provider reported nothing usable; some send zeros."""
    if not isinstance(usage, dict) or not (prompt := _tokens(usage, "prompt_tokens")):
        return None
    cached = _tokens(usage.get("prompt_tokens_details"), "cached_tokens") or _tokens(usage, "prompt_cache_hit_tokens")
    # Gemini bills its thinking, but shows it only in the total.
    completion = max(_tokens(usage, "completion_tokens"), _tokens(usage, "total_tokens") - prompt)
    reasoning = _tokens(usage.get("completion_tokens_details"), "reasoning_tokens")
    return Usage(prompt, completion, min(cached, prompt), reasoning)


class StreamReader:
    """Server-sent events to chunks, however the network cuts them."""

    def __init__(self) -> None:
        self.done = False
        self.finished = False
        self.usage: Usage | None = None
        self._partial = bytearray()
        self._call_ids: list[str] = []

    def feed(self, read: bytes) -> list[Chunk]:
        if b"\n" not in read:
            self._partial += read
            if len(self._partial) > _LONGEST_FRAME:
                raise garbage()
            return []
        lines = read.split(b"\n")
        if self._partial:
            lines[0] = bytes(self._partial) + lines[0]
        self._partial[:] = lines.pop()
        chunks = []
        try:
            for line in lines:
                if line and (chunk := self._line(line)):
                    chunks.append(chunk)
        except WRONG_SHAPE:
            raise garbage() from None
        for chunk in chunks:
            if chunk.finish_reason:
                self.finished = True
        return chunks

    def _line(self, line: bytes) -> Chunk | None:
        if self.done:
            return None
        if not line.startswith(b"data:"):
            if line.startswith((b"error:", b"{")):  # llama.cpp's error field; an error that is no stream at all
                raise Refusal(200, loads(line.removeprefix(b"error:")))
            if line.isspace() or line.startswith((b":", b"event:", b"id:", b"retry:")):
                return None
            raise garbage()
        if len(line) < 16 and (word := line[5:].strip()) in (b"[DONE]", b""):
            self.done = bool(word)
            return None
        frame = loads(line[5:])
        if frame.get("error") or frame.get("object") == "error":
            raise Refusal(200, frame)
        choices = frame.get("choices")
        choice = choices[0] if choices and not choices[0].get("index") else {}
        chunk = _chunk(choice, choice.get("delta") or {}, frame.get("usage"))
        if calls := chunk.delta.get("tool_calls"):
            self._number(calls)
        if chunk.usage:
            self.usage = chunk.usage
        return chunk if choice or chunk.usage else None

    def _number(self, calls: list[dict[str, Any]]) -> None:
        """Gemini leaves out the index, which clients need in order to join fragments."""
        for call in calls:
            if not isinstance(call.get("index"), int):
                if call.get("id") and call["id"] not in self._call_ids:
                    self._call_ids.append(call["id"])
                call["index"] = self._call_ids.index(call["id"]) if call.get("id") else max(len(self._call_ids) - 1, 0)


def new_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def _chunk(choice: dict[str, Any], delta: Message, usage: Any) -> Chunk:
    if len(delta) != 1 or type(delta.get("content")) is not str:
        delta = _checked(delta)
    if finish_reason := choice.get("finish_reason"):
        if finish_reason == "error":
            raise Refusal(200, choice)
        _expect(finish_reason, str)
    if logprobs := choice.get("logprobs"):
        logprobs = [each for each in logprobs.get("content") or () if type(each.get("logprob")) in (float, int)]
    return Chunk(delta, logprobs or None, finish_reason or None, read_usage(usage) if usage else None)


def _checked(delta: Message) -> Message:
    """Without its empty fields, and with those that Longtalk reads of the right type."""
    delta = {field: value for field, value in delta.items() if value is not None and value != []}
    delta.pop(PRIVATE_FIELD, None)
    if isinstance(parts := delta.get("content"), list):
        delta["content"] = "".join(part["text"] for part in parts if part.get("type") == "text")
    for field in ("content", "refusal", "reasoning_content"):
        _expect(delta.get(field, ""), str)
    if delta.keys() <= _TEXT_FIELDS:
        return delta
    if nests_deeper(delta, _DEEPEST_FIELD):
        raise garbage()
    _expect(delta.get("tool_calls", []), list)
    for call in delta.get("tool_calls", ()):
        _expect(call.get("id") or "", str)
        _check_function(call.get("function") or {})
    _check_function(delta.get("function_call", {}))
    return delta


def _check_function(function: dict[str, Any]) -> None:
    _expect(function.get("name") or "", str)
    if not isinstance(arguments := function.get("arguments"), str | None):
        function["arguments"] = orjson.dumps(arguments).decode()


def _expect(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise garbage()


def _tokens(figures: Any, name: str) -> int:
    value = figures.get(name) if isinstance(figures, dict) else None
    return value if type(value) is int and 0 < value < _MOST_TOKENS else 0
