"""The digests of a dialogue, which ignore how a client reshapes a message when it sends it back. No I/O."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import orjson

from service.conversation.frozen import frozen
from service.conversation.messages import PRIVATE_FIELD, Message

_THOUGHTS = re.compile(r"\s*<think>.*?</think>", re.DOTALL)
_DIGESTED = frozenset({"role", "content", "tool_call_id", "tool_calls", "function_call", "refusal", "audio"})
_DIGESTED_OF_CALL = frozenset({"id", "type", "function", "custom", "index"})


@frozen
class Mark:
    """The digests at one reply."""

    at: int
    """Its index among the messages that were read."""
    digest: str
    """Of the dialogue through it."""
    before: str
    """Of the dialogue that it answers."""
    step: str
    """Of the part of that dialogue from the reply before, so it is the same wherever a client's window begins."""


@dataclass(slots=True)
class Digests:
    """The running digest of a dialogue, with a mark at each reply."""

    seed: str
    """Whose dialogue it is."""
    digest: str
    marks: list[Mark] = field(default_factory=list)
    _count: int = 0
    _step: hashlib.blake2b = field(init=False)

    def __post_init__(self) -> None:
        self._step = _hasher(self.seed.encode())

    def extend(self, messages: Iterable[Message]) -> "Digests":
        for message in messages:
            form, before = canonical_form(message), self.digest
            self.digest = digest_of(before.encode() + form)
            if message["role"] == "assistant":
                self.marks.append(Mark(self._count, self.digest, before, self._step.hexdigest()))
                self._step = _hasher(self.seed.encode())
            self._step.update(form)
            self._count += 1
        return self


def digest_of(data: bytes) -> str:
    return _hasher(data).hexdigest()


def _hasher(data: bytes) -> hashlib.blake2b:
    return hashlib.blake2b(data, digest_size=16)


def has_unseen_text(message: Message) -> bool:
    """Whether it holds more than its canonical form, so that a client could match it without knowing all of it."""
    if message["role"] != "assistant":
        return any(value for key, value in message.items() if key not in (*_DIGESTED, "name", PRIVATE_FIELD))
    return bool(
        any(value for key, value in message.items() if key not in _DIGESTED and key != PRIVATE_FIELD)
        or any(call.keys() - _DIGESTED_OF_CALL for call in message.get("tool_calls") or ())
        or _THOUGHTS.match(_reply_text(message))
    )


def visible_text(reply: Message) -> str:
    """A reply's words, without the thinking that some models put before them."""
    text = _reply_text(reply)
    return text[thoughts.end() :].strip() if (thoughts := _THOUGHTS.match(text)) else text.strip()


def canonical_form(message: Message) -> bytes:
    """All of a message that every client sends back."""
    parts = _parts(message)
    if message["role"] != "assistant":
        said = [message["role"], parts, message.get("name"), message.get("tool_call_id")]
        return orjson.dumps(said, option=orjson.OPT_SORT_KEYS)
    calls = [
        (call["id"], _function(call.get("function")), call.get("custom")) for call in message.get("tool_calls") or ()
    ]
    media = [part for part in parts if not isinstance(part, str)]
    said = [visible_text(message), media, calls, _function(message.get("function_call")), message.get("audio")]
    return orjson.dumps(said, option=orjson.OPT_SORT_KEYS)


def _reply_text(reply: Message) -> str:
    return "".join(part for part in (*_parts(reply), reply.get("refusal")) if isinstance(part, str))


def _parts(message: Message) -> list[Any]:
    content = message.get("content") or ""
    return [content] if isinstance(content, str) else [_part(part) for part in content]


def _part(part: dict[str, Any]) -> Any:
    kind = part["type"]
    return part.get(kind) if kind in ("text", "refusal") else {kind: part.get(kind, part)}


def _function(function: dict[str, Any] | None) -> tuple[str, str] | None:
    if not function:
        return None
    arguments = function["arguments"] or "{}"
    try:
        return function["name"], orjson.dumps(orjson.loads(arguments), option=orjson.OPT_SORT_KEYS).decode()
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return function["name"], arguments
