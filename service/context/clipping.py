"""Shortens messages to a token cap, and counts those that have no stored count. Both are cached."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import orjson

from service.context.excerpts import Excerpt, Spans, fair_cap, log_excerpt, prose_excerpt
from service.context.json_excerpts import JsonExcerpter, is_json
from service.context.text_cache import TextCache
from service.conversation.frozen import frozen
from service.conversation.messages import RESULT_ROLES, Message, StoredMessage, calls_of, text_of
from service.tokens.counter import TokenCounter
from service.tokens.fields import extra_tokens, without_extras

MIN_CLIP_TOKENS = 32
"""A message clipped below this many tokens is little more than its mark."""

_TOKEN_CHARS = 4
"""The first guess at the characters of a token, which `fit_to_cap` then corrects."""
_FIT_TRIES = 6
_FIT_AIM, _FIT_TOLERANCE = 0.985, 0.97
"""`fit_to_cap` aims at the first part of the cap, and stops once it has filled the second."""
_CACHED_TOKEN_BYTES = 10


@frozen
class Counted:
    """A message that is made for a prompt, with its size."""

    body: Message
    tokens: int
    cap: int | None = None
    """The cap that it was clipped to, if it was."""
    shown: Spans | None = None
    """The characters of the original text that it holds, if not all."""


@frozen
class Clipped(StoredMessage):
    """A stored message as a prompt holds it, shortened to `cap` tokens."""

    cap: int = 0
    shown: Spans = ()


_COUNTS: TextCache[int] = TextCache(lambda _: 0)
_CLIPPED: TextCache[Counted] = TextCache(lambda short: short.tokens * _CACHED_TOKEN_BYTES + _media_bytes(short))


def counted(body: Message, counter: TokenCounter) -> Counted:
    return Counted(body, _COUNTS.get((counter.name, _fingerprint(body)), lambda: counter.message(body)))


def overhead_beside(first: Message, params: Mapping[str, Any], counter: TokenCounter) -> int:
    """The overhead of a prompt that opens with `first`. Tools cost a little less when they join a system message."""
    most = counter.overhead(params)
    key = (counter.name, _fingerprint(first), most, *params)
    return _COUNTS.get(key, lambda: min(most, counter.prompt([first], params) - counter.message(first)))


def cached(body: Message, variant: Hashable, counter: TokenCounter, shorten: Callable[[], Counted]) -> Counted:
    """The result of `shorten`, which must depend only on the other arguments."""
    return _CLIPPED.get((counter.name, _fingerprint(body), variant), shorten)


def clip(message: StoredMessage, cap: int, counter: TokenCounter) -> StoredMessage:
    """The message within `cap`, as far as it can shrink. One message and one cap always give the same words."""
    if message.tokens <= cap:
        return message
    short = clip_body(message.body, message.seq, cap, counter)
    if short.tokens >= message.tokens:
        return message
    place = (message.owner, message.seq, short.body, short.tokens, message.counter, message.created_at)
    return Clipped(*place, cap=cap, shown=short.shown or ())


def clip_body(body: Message, seq: int, cap: int, counter: TokenCounter) -> Counted:
    """The message with its text and its calls' arguments cut by their kind, and the attachments that fit."""

    def shorten() -> Counted:
        # Signed reasoning cannot be shortened, so it stays whole or goes.
        clipper = _MessageClipper(without_extras(body) if extra_tokens(body, counter.text) > cap // 2 else body, seq)
        clipper.choose_attachments(cap, counter)
        return fit_to_cap(clipper.clipped, clipper.longest, cap, counter)

    return cached(body, (seq, cap), counter, shorten)


def clip_largest(
    messages: Sequence[StoredMessage], movable: Collection[int], room: int, least: int, counter: TokenCounter
) -> list[StoredMessage] | None:
    """Fit `room` by clipping the largest of the `movable` seqs to one cap, of at least `least`."""
    sizes = [each.tokens for each in messages if each.seq in movable]
    cap = fair_cap(sizes, room - tokens_of(messages) + sum(sizes))
    while cap >= least:
        fitted = [clip(each, cap, counter) if each.seq in movable else each for each in messages]
        if tokens_of(fitted) <= room:
            return fitted
        cap = cap * 3 // 4 if cap else -1
    return None


def fit_to_cap(make: Callable[[int], tuple[Message, Spans]], longest: int, cap: int, counter: TokenCounter) -> Counted:
    """The fullest `make(chars)` found within `cap`, for `chars` up to `longest`; else `make(0)`, whatever its size."""

    def attempt(chars: int) -> Counted:
        body, spans = make(chars)
        return Counted(body, counter.message(body), cap, spans)

    best = attempt(0)
    bare, fits, too_many = best.tokens, 0, longest + 1
    chars = min((cap - bare) * _TOKEN_CHARS, longest)
    tries = 0
    while fits < chars < too_many and best.tokens < cap * _FIT_TOLERANCE and (tries < _FIT_TRIES or not fits):
        tried, tries = attempt(chars), tries + 1
        if tried.tokens <= cap:
            best, fits = tried, chars
        else:
            too_many = chars
        chars = min(int(chars * _FIT_AIM * (cap - bare) / max(tried.tokens - bare, 1)), longest)
        if not fits < chars < too_many or tries > _FIT_TRIES:
            chars = (fits + too_many) // 2
    return best


def tokens_of(messages: Iterable[Counted | StoredMessage]) -> int:
    return sum([each.tokens for each in messages])


class _MessageClipper:
    """Makes versions of one message in which no text is longer than a given number of characters."""

    def __init__(self, body: Message, seq: int) -> None:
        self._body, self._seq = body, seq
        text = text_of(body)
        arguments = [call.arguments for call in calls_of(body)]
        self._json = {each: JsonExcerpter(each, seq) for each in (text, *arguments) if is_json(each)}
        plain = log_excerpt if body["role"] in RESULT_ROLES else prose_excerpt
        self._excerpt: Callable[[int], Excerpt] = (
            self._json[text].excerpt if text in self._json else partial(plain, text, seq=seq)
        )
        self._attachments = _attachments(body)
        self._kept: list[dict[str, Any]] = []
        self.longest = max(map(len, (text, body.get("reasoning_content") or "", *arguments)))

    def choose_attachments(self, cap: int, counter: TokenCounter) -> None:
        """Keep the first ones that fit beside half the text's room: as they are, or else in low detail."""
        if not self._attachments:
            return
        room = cap - max(counter.message(self.clipped(min(self.longest, cap * _TOKEN_CHARS // 2))[0]), MIN_CLIP_TOKENS)
        empty = counter.message({"role": "user", "content": ""})
        for versions in (self._attachments, [_in_low_detail(part) for part in self._attachments]):
            kept, left = [], room
            for part in versions:
                if (size := counter.message({"role": "user", "content": [part]}) - empty) <= left:
                    kept.append(part)
                    left -= size
            self._kept = max(self._kept, kept, key=len)

    def clipped(self, chars: int) -> tuple[Message, Spans]:
        body, excerpt = self._body, self._excerpt(chars)
        short = dict(body)
        if body.get("content"):
            text = excerpt.text
            if dropped := len(self._attachments) - len(self._kept):
                text += f"\n[clipped: {dropped} attachment{'s' * (dropped > 1)} of message {self._seq}]"
            short["content"] = [{"type": "text", "text": text}] * bool(text) + self._kept if self._kept else text
        if reasoning := body.get("reasoning_content"):
            short["reasoning_content"] = prose_excerpt(reasoning, chars, self._seq).text
        if calls := body.get("tool_calls"):
            short["tool_calls"] = [self._call(call, chars) for call in calls]
        if function := body.get("function_call"):
            short["function_call"] = self._function(function, chars)
        return short, excerpt.spans

    def _call(self, call: dict[str, Any], chars: int) -> dict[str, Any]:
        if function := call.get("function"):
            return call | {"function": self._function(function, chars)}
        if isinstance(custom := call.get("custom"), dict):
            return call | {
                "custom": custom | {"input": prose_excerpt(str(custom.get("input") or ""), chars, self._seq).text}
            }
        return call

    def _function(self, function: dict[str, str], chars: int) -> dict[str, str]:
        """Providers parse a call's arguments, so clipped ones are still JSON."""
        arguments = function.get("arguments") or ""
        if arguments in self._json:
            short = self._json[arguments].excerpt(chars).text
        elif len(arguments) > chars:
            short = orjson.dumps({"clipped": prose_excerpt(arguments, chars, self._seq).text}).decode()
        else:
            return function
        return function | {"arguments": min(arguments, short, key=len)}


def _attachments(body: Message) -> list[dict[str, Any]]:
    content = body.get("content")
    return [part for part in content if part.get("type") != "text"] if isinstance(content, list) else []


def _in_low_detail(part: dict[str, Any]) -> dict[str, Any]:
    image = part.get("image_url")
    return part | {"image_url": image | {"detail": "low"}} if isinstance(image, dict) else part


def _media_bytes(short: Counted) -> int:
    return sum(len(orjson.dumps(part)) for part in _attachments(short.body))


def _fingerprint(value: Any) -> int:
    """A hash of a JSON value. A string remembers its own, so this is quick for a large message that was seen before."""
    if isinstance(value, dict):
        return hash(tuple([(key, each if type(each) is str else _fingerprint(each)) for key, each in value.items()]))
    return hash(tuple(map(_fingerprint, value)) if isinstance(value, list) else repr(value))
