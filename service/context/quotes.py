"""The messages of kept words and of recalled passages: verbatim, dated, and in the order that they were said."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from heapq import merge

from service.context.frames import frame
from service.context.stitching import Part, has_seams, stitched_tokens
from service.conversation.messages import Message, Passage, quotable_text
from service.tokens.counter import TokenCounter

KEPT, RECALLED = "earlier", "recalled"
"""The tags around the two."""

_FRAME_TOKENS, _DATE_TOKENS, _LINE_TOKENS = 12, 7, 1
"""Estimates for the tag, a day's heading and a speaker's label. The finished message is counted exactly."""
_SHORTEST_REPEAT = 30
"""Characters. Longer words that were said twice on one day are quoted once; shorter ones may answer two things."""

_Ranges = dict[tuple[str, int], list[Passage]]


@dataclass(frozen=True)
class Quotes:
    message: Message
    tokens: int
    passages: Sequence[Passage]
    """In the order that they stand in the message."""
    ranked: Sequence[Passage]
    """Best first, to choose among them again for a smaller room."""

    def holds(self, passage: Passage) -> bool:
        quoted = self._by_message.get((passage.message.owner, passage.message.seq))
        return quoted is not None and any(_contains(each, passage) for each in quoted)

    @cached_property
    def references(self) -> list[list[int | str]]:
        """`[seq, start, end]` for each passage, and the session that wrote it if that is another."""
        return [
            [each.message.seq, each.start, each.end, *([each.message.owner] if each.foreign else ())]
            for each in self.passages
        ]

    @cached_property
    def own_seqs(self) -> list[int]:
        return [each.message.seq for each in self.passages if not each.foreign]

    @property
    def has_foreign(self) -> bool:
        return len(self.own_seqs) < len(self.passages)

    @cached_property
    def _by_message(self) -> _Ranges:
        ranges: _Ranges = {}
        for each in self.passages:
            ranges.setdefault((each.message.owner, each.message.seq), []).append(each)
        return ranges


def rough_tokens(passages: Sequence[Passage]) -> int:
    """Room that is very likely enough for them all."""
    if not passages:
        return 0
    words = sum([passage.tokens for passage in passages])
    days = len({passage.message.created_at.date() for passage in passages})
    return 2 * _FRAME_TOKENS + days * _DATE_TOKENS + 4 * len(passages) + words + words // 16


def pack(tag: str, passages: Sequence[Passage], room: int, counter: TokenCounter) -> Quotes | None:
    """The best of `passages`, which come best first, that fit `room`."""
    chosen = _fitting(passages, room - _FRAME_TOKENS)
    while chosen:
        ordered = _in_order(chosen)
        parts = _parts(ordered)
        message = _framed(tag, parts)
        if (tokens := _counted(tag, message, parts, counter)) <= room:
            return Quotes(message, tokens, ordered, chosen)
        # Sizes were estimates. Taking off the same part of them as was too much nearly always settles it.
        excess = (tokens - room) * sum([each.tokens for each in ordered]) / tokens
        while chosen and excess >= 0:
            excess -= chosen.pop().tokens + _LINE_TOKENS
    return None


def render(tag: str, passages: Sequence[Passage]) -> Message:
    return _framed(tag, _parts(_in_order(passages)))


def _fitting(passages: Sequence[Passage], room: int) -> list[Passage]:
    """A passage that contains earlier ones costs only what it adds to them."""
    chosen = []
    ranges: _Ranges = {}
    days: set[date] = set()
    said: set[tuple[date, str]] = set()
    for passage in passages:
        message = passage.message
        day, place = message.created_at.date(), (message.owner, message.seq)
        cost = passage.tokens + _LINE_TOKENS + (0 if day in days else _DATE_TOKENS)
        apart = []
        if quoted := ranges.get(place):
            apart = [each for each in quoted if not _contains(passage, each)]
            if any(each.start < passage.end and passage.start < each.end for each in apart):
                continue
            cost -= sum([each.tokens + _LINE_TOKENS for each in quoted if _contains(passage, each)])
        if cost > room:
            continue
        words = quotable_text(message.body)[passage.start : passage.end]
        if len(words) < _SHORTEST_REPEAT or (day, words) not in said:
            room -= cost
            days.add(day)
            said.add((day, words))
            ranges[place] = [*apart, passage]
            chosen.append(passage)
    return chosen


def _contains(outer: Passage, inner: Passage) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _in_order(passages: Sequence[Passage]) -> list[Passage]:
    """Other sessions' passages go by time; this session's keep the order of its log, whatever their times say."""
    own = [each for each in passages if not each.foreign]
    ordered = sorted(own, key=lambda each: (each.message.seq, each.start, -each.end))
    if len(own) < len(passages):
        foreign = sorted(
            [each for each in passages if each.foreign],
            key=lambda each: (each.message.created_at, each.message.owner, each.message.seq, each.start, -each.end),
        )
        ordered = list(merge(foreign, ordered, key=lambda each: each.message.created_at))
    distinct = ordered[:1]
    for each in ordered[1:]:
        last = distinct[-1]
        if each.message.seq != last.message.seq or each.message.owner != last.message.owner or each.end > last.end:
            distinct.append(each)
    return distinct


def _parts(ordered: Sequence[Passage]) -> list[Part]:
    """A date heads each day, an empty line marks messages left out, and `…` words left out of a message."""
    parts: list[Part] = []
    owner, seq, end, day = "", 0, 0, None
    for passage in ordered:
        message = passage.message
        if message.seq != seq or message.owner != owner:
            if (today := message.created_at.date()) != day:
                gap = f"\n{today}\n" if day else f"{today}\n"
            else:
                gap = "\n" if message.seq == seq + 1 and message.owner == owner else "\n\n"
            parts.append((f"{gap}{_speaker(message.body)}: {'…' if passage.start else ''}", None))
            owner, seq, day = message.owner, message.seq, today
        elif passage.start == end:
            parts.pop()
        text, end = quotable_text(message.body), passage.end
        parts.append((text[passage.start : end], message if end - passage.start == len(text) else None))
        if end < len(text):
            parts.append(("…", None))
    return parts


def _framed(tag: str, parts: Sequence[Part]) -> Message:
    return {"role": "user", "content": frame(tag, "".join([text for text, _ in parts]))}


def _counted(tag: str, message: Message, parts: Sequence[Part], counter: TokenCounter) -> int:
    """From the stored counts where that is exact: not if the frame had to escape some of the words."""
    if not has_seams(counter) or "&lt;" in message["content"]:
        return counter.message(message)
    framed = [(f"<{tag}>\n", None), *parts, (f"\n</{tag}>", None)]
    return counter.message(message | {"content": ""}) + stitched_tokens(framed, counter)


def _speaker(body: Message) -> str:
    name, role = body.get("name"), str(body["role"])
    return " ".join(name[:64].split()) or role if isinstance(name, str) else role
