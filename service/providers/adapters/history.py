"""What the adapters share in replaying a tool loop, which any provider may have written."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from service.conversation.messages import Message
from service.providers.parts import parts_of
from service.providers.reshaping import without_name_or_legacy_call
from service.providers.sendable import Sendable, sendable

ANTHROPIC_FORMAT, RESPONSES_FORMAT = NATIVE_FORMATS = ("anthropic-messages", "openai-responses")
"""The `format` of an entry in `reasoning_details`. No other API can read such an entry."""

_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_MADE_ID_LENGTH = 9
"""Letters and digits: Mistral's rule, which every other provider accepts."""


def for_native_api(messages: Sequence[Message]) -> list[Message]:
    """As Responses and Messages both need them: sendable, with plain call ids and without names or legacy calls."""
    prompt = sendable(messages)
    for at in prompt.unusual:
        prompt.messages[at] = without_name_or_legacy_call(prompt.messages[at])
    rename_calls(prompt, _PLAIN_ID)
    return prompt.messages


def rename_calls(prompt: Sendable, pattern: re.Pattern[str]) -> None:
    """Give a new id to each call whose own is repeated or does not match, the same on every turn."""
    messages, seen = prompt.messages, set[str]()
    renamed: dict[str, list[str]] = {}
    for at in prompt.unusual:
        message = messages[at]
        if calls := message.get("tool_calls"):
            renamed, made = {}, []
            for call in calls:
                own = call_id = call["id"]
                while call_id in seen or not pattern.fullmatch(call_id):
                    call_id = sha256(f"{call_id}{len(seen)}".encode()).hexdigest()[:_MADE_ID_LENGTH]
                seen.add(call_id)
                renamed.setdefault(own, []).append(call_id)
                made.append(call if call_id == own else call | {"id": call_id})
            if made != calls:
                messages[at] = message | {"tool_calls": made}
        elif (ids := renamed.get(own := message.get("tool_call_id", ""))) and (call_id := ids.pop(0)) != own:
            messages[at] = message | {"tool_call_id": call_id}


@lru_cache(maxsize=1024)
def tool_name(name: str) -> str:
    return _NOT_IN_A_NAME.sub("_", name)[:64] or "unnamed"


def position(text_length: int, calls: int) -> dict[str, Any]:
    """Where a block of reasoning stood in its reply, unless it opened it."""
    return {"after": [text_length, calls]} if text_length or calls else {}


def in_written_order(message: Message, reasoning_format: str) -> Iterator[tuple[str, Any]]:
    """An assistant message's "reasoning" of that format, "text" and "call"s, in the order that they were written."""
    content, calls = message["content"] or "", message.get("tool_calls") or ()
    text = content if type(content) is str else "\n".join(part.get("text", "") for part in parts_of(message))
    details = message.get("reasoning_details")
    text_done = calls_done = 0
    for detail in [*details, None] if isinstance(details, list) else (None,):
        match detail:
            case None:
                text_end, calls_end = len(text), len(calls)
            case {"format": found} if found == reasoning_format:
                match detail.get("after"):
                    case [int(text_end), int(calls_end)]:
                        pass
                    case _:
                        text_end = calls_end = 0
            case _:
                continue
        if (piece := text[text_done:text_end]) and not piece.isspace():
            yield "text", piece
        for call in calls[calls_done:calls_end]:
            yield "call", call
        text_done, calls_done = max(text_done, text_end), max(calls_done, calls_end)
        if detail:
            yield "reasoning", detail
