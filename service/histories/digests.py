"""The digest of a dialogue, which ignores how a client reshapes a message when it sends it back. No I/O."""

import hashlib
import re
from typing import Any

import orjson

from service.conversation.messages import Message

_THOUGHTS = re.compile(r"\s*<think>.*?</think>", re.DOTALL)


def chained(digest: str, message: Message) -> str:
    """The digest of the dialogue that had `digest`, with one more message."""
    return hashlib.blake2b(digest.encode() + canonical_form(message), digest_size=16).hexdigest()


def canonical_form(message: Message) -> bytes:
    content = message.get("content") or ""
    parts = [content] if isinstance(content, str) else [_part(part) for part in content]
    if message["role"] != "assistant":
        said = [message["role"], parts, message.get("name"), message.get("tool_call_id")]
        return orjson.dumps(said, option=orjson.OPT_SORT_KEYS)
    text = "".join(part for part in (*parts, message.get("refusal")) if isinstance(part, str))
    if thoughts := _THOUGHTS.match(text):
        text = text[thoughts.end() :]
    calls = [
        (call["id"], _function(call.get("function")), call.get("custom")) for call in message.get("tool_calls") or ()
    ]
    media = [part for part in parts if not isinstance(part, str)]
    said = [text.strip(), media, calls, _function(message.get("function_call")), message.get("audio")]
    return orjson.dumps(said, option=orjson.OPT_SORT_KEYS)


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
