"""Shortens messages to a token cap, and counts those that have no stored count. Both are cached."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from service.conversation.messages import Message, StoredMessage, calls_of, makes_calls, text_of
from service.tokens.counter import TokenCounter

Spans = tuple[tuple[int, int], ...]

MIN_CLIP_TOKENS = 32
"""A message clipped below this many tokens is little more than its marker."""

_CACHE_ENTRIES = 16_384
"""About 3 MB: the clipped messages of a few hundred active sessions."""
_LONGEST_TOKEN = 16
"""In characters, generously. It bounds how much of a huge text is tokenised in order to clip it."""

_known: dict[tuple[str, int, int | None], tuple[int, int]] = {}
"""(counter, hash of a message, cap) -> (characters kept, tokens). Numbers only, so erased text does not linger."""


@dataclass(frozen=True, slots=True)
class Counted:
    """A message that is made for a prompt, with its size."""

    body: Message
    tokens: int
    cap: int | None = None
    """The cap that it was clipped to, if it was."""
    shown: Spans | None = None
    """The characters of the original text that it holds, if not all."""


@dataclass(frozen=True, slots=True)
class Clipped(StoredMessage):
    """A stored message as a prompt holds it, shortened to `cap` tokens."""

    cap: int = 0
    shown: Spans = ()


def counted(body: Message, counter: TokenCounter) -> Counted:
    key = (counter.name, _fingerprint(body), None)
    return Counted(body, (_known.get(key) or _remember(key, (0, counter.message(body))))[1])


def overhead_beside(first: Message, params: Mapping[str, Any], counter: TokenCounter) -> int:
    """The overhead of a prompt that opens with `first`. Tools cost a little less when they join a system message."""
    most = counter.overhead(params)
    key = (counter.name, hash((_fingerprint(first), most, *params)), None)
    return (
        _known.get(key) or _remember(key, (0, min(most, counter.prompt([first], params) - counter.message(first))))
    )[1]


def clip_quoted(text: str, quote: Callable[[str], Message], cap: int, counter: TokenCounter) -> Counted:
    """`quote` of a start of `text`, within `cap` unless even the marker is too much."""
    return _clip(lambda kept: quote(_cut(text, kept)), text, _fingerprint(quote(text)), cap, counter)[0]


def clip_body(body: Message, cap: int, counter: TokenCounter) -> Counted:
    """The message with a start of its text and of its calls' arguments, and without attachments.

    A reply keeps its end too, since that often holds the question that the user answers next.
    """
    text = text_of(body)
    longest = max(text, body.get("reasoning_content") or "", *(call.arguments for call in calls_of(body)), key=len)
    short, kept = _clip(lambda kept: _cut_body(body, text, kept), longest, _fingerprint(body), cap, counter)
    end = kept // 2 if body["role"] == "assistant" and not makes_calls(body) and kept < len(text) else 0
    spans = ((0, min(kept - end, len(text))), (len(text) - end, len(text)))
    return Counted(short.body, short.tokens, cap, tuple(span for span in spans if span[0] < span[1]))


def clip(message: StoredMessage, cap: int, counter: TokenCounter) -> StoredMessage:
    """The message within `cap`, as far as it can shrink. One message and one cap always give the same words."""
    if message.tokens <= cap:
        return message
    short = clip_body(message.body, cap, counter)
    if short.tokens >= message.tokens:
        return message
    place = (message.owner, message.seq)
    return Clipped(
        *place, short.body, short.tokens, message.counter, message.created_at, cap=cap, shown=short.shown or ()
    )


def clip_largest(
    messages: Sequence[StoredMessage], movable: Collection[int], room: int, least: int, counter: TokenCounter
) -> list[StoredMessage] | None:
    """Fit `room` by clipping the largest of the `movable` seqs to one cap, of at least `least`."""
    sizes = sorted(each.tokens for each in messages if each.seq in movable)
    left = room - tokens_of(messages) + sum(sizes)
    cap = left
    for index, size in enumerate(sizes):
        cap = left // (len(sizes) - index)
        if size > cap:
            break
        left -= size
    while cap >= least:
        fitted = [clip(each, cap, counter) if each.seq in movable else each for each in messages]
        if tokens_of(fitted) <= room:
            return fitted
        cap = cap * 3 // 4 if cap else -1
    return None


def tokens_of(messages: Iterable[Counted | StoredMessage]) -> int:
    return sum([each.tokens for each in messages])


def _clip(
    cut: Callable[[int], Message], text: str, fingerprint: int, cap: int, counter: TokenCounter
) -> tuple[Counted, int]:
    key = (counter.name, fingerprint, cap)
    if (found := _known.get(key)) is None:
        bare = counter.message(cut(0))
        kept = len(counter.clip(text[: cap * _LONGEST_TOKEN], cap - bare)) if cap > bare else 0
        while (tokens := counter.message(cut(kept))) > cap and kept:
            kept = min(kept - 1, kept * (cap - bare) // (tokens - bare))
        found = _remember(key, (kept, tokens))
    return Counted(cut(found[0]), found[1], cap), found[0]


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


def _fingerprint(body: Message) -> int:
    try:
        return hash(tuple(body.items()))
    except TypeError:
        return hash(repr(body))


def _remember(key: tuple[str, int, int | None], value: tuple[int, int]) -> tuple[int, int]:
    if len(_known) >= _CACHE_ENTRIES:
        _known.clear()
    _known[key] = value
    return value
