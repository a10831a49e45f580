"""Cuts text to its start. The summary and background are cut so, and so were messages in reports of format 1."""

from collections.abc import Callable

import orjson

from service.context.clipping import Counted, cached
from service.conversation.messages import Message, calls_of, makes_calls, text_of
from service.tokens.counter import TokenCounter

MAX_TOKEN_CHARS = 16
"""Generously. It bounds how much of a huge text is tokenised in order to cut it."""


def truncate_quoted(text: str, quote: Callable[[str], Message], cap: int, counter: TokenCounter) -> Counted:
    """`quote` of a start of `text`, within `cap` unless even the mark is too much."""
    return cached(quote(text), cap, counter, lambda: _fit(lambda kept: quote(_cut(text, kept)), text, cap, counter))


def truncate_message(body: Message, cap: int, counter: TokenCounter) -> Message:
    """A message as a turn with a report of format 1 sent it."""
    text = text_of(body)
    longest = max(text, body.get("reasoning_content") or "", *(call.arguments for call in calls_of(body)), key=len)
    return _fit(lambda kept: _cut_body(body, text, kept), longest, cap, counter).body


def _fit(cut: Callable[[int], Message], text: str, cap: int, counter: TokenCounter) -> Counted:
    bare = counter.message(cut(0))
    kept = len(counter.clip(text[: cap * MAX_TOKEN_CHARS], cap - bare)) if cap > bare else 0
    while (tokens := counter.message(cut(kept))) > cap and kept:
        kept = min(kept - 1, kept * (cap - bare) // (tokens - bare))
    return Counted(cut(kept), tokens, cap)


def _cut(text: str, kept: int) -> str:
    return text if len(text) <= kept else f"{text[:kept]}\n[clipped: {len(text) - kept} more characters]"


def _cut_middle(text: str, kept: int) -> str:
    if len(text) <= kept or kept < 2:
        return _cut(text, kept)
    end = len(text) - kept // 2
    return f"{_cut(text[:end], kept - kept // 2)}\n{text[end:]}"


def _cut_body(body: Message, text: str, kept: int) -> Message:
    short = dict(body)
    if content := body.get("content"):
        is_reply = body["role"] == "assistant" and not makes_calls(body)
        short["content"] = (_cut_middle if is_reply else _cut)(text, kept)
        if isinstance(content, list) and any(part.get("type") != "text" for part in content):
            short["content"] += "\n[clipped: attachments]"
    if reasoning := body.get("reasoning_content"):
        short["reasoning_content"] = _cut(reasoning, kept)
    if calls := body.get("tool_calls"):
        short["tool_calls"] = [
            call | {"function": _cut_call(call["function"], kept)} if "function" in call else call for call in calls
        ]
    if function := body.get("function_call"):
        short["function_call"] = _cut_call(function, kept)
    return short


def _cut_call(function: dict[str, str], kept: int) -> dict[str, str]:
    """Providers parse a call's arguments, so clipped ones are still a JSON object."""
    arguments = function.get("arguments") or ""
    if len(arguments) <= max(kept, len('{"clipped":""}')):
        return function
    return function | {"arguments": orjson.dumps({"clipped": arguments[:kept]}).decode()}
