"""The prompt's message of recalled passages: verbatim, dated, and in the order that they were said."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from heapq import merge

from service.context.frames import frame
from service.context.stitching import Part, has_seams, stitched_tokens
from service.conversation.messages import Message, Passage, text_of
from service.tokens.counter import TokenCounter

_FRAME_TOKENS = 12
_DATE_TOKENS = 7
_LINE_TOKENS = 1
_LONG_ENOUGH_TO_REPEAT = 30
_TAG = "recalled"


@dataclass(frozen=True, slots=True)
class Recalled:
    message: Message
    tokens: int
    passages: tuple[Passage, ...]


def rough_tokens(passages: Sequence[Passage]) -> int:
    """Room that is very likely enough for them all."""
    if not passages:
        return 0
    words = sum([passage.tokens for passage in passages])
    days = len({passage.message.created_at.date() for passage in passages})
    return 2 * _FRAME_TOKENS + days * _DATE_TOKENS + 4 * len(passages) + words + words // 8


def pack(
    passages: Sequence[Passage], *, room: int, before_seq: int, skip: Collection[int], counter: TokenCounter
) -> Recalled | None:
    """The best of `passages` that fit `room`, without this session's from `before_seq` on or in `skip`."""
    offered = [
        each for each in passages if each.foreign or (each.message.seq < before_seq and each.message.seq not in skip)
    ]
    chosen = _fitting(offered, room - _FRAME_TOKENS)
    while chosen:
        ordered = _in_order(chosen)
        parts = _parts(ordered)
        message = _framed(parts)
        if (tokens := _counted(message, parts, counter)) <= room:
            return Recalled(message, tokens, tuple(ordered))
        # Sizes were estimates. Taking off the same part of them as was too much nearly always settles it.
        excess = (tokens - room) * sum([each.tokens for each in chosen]) / tokens
        while chosen and excess >= 0:
            excess -= chosen.pop().tokens + _LINE_TOKENS
    return None


def render(passages: Sequence[Passage]) -> Message:
    return _framed(_parts(_in_order(passages)))


def _fitting(passages: Sequence[Passage], room: int) -> list[Passage]:
    chosen = []
    days: set[date] = set()
    said: set[tuple[date, str]] = set()
    for passage in passages:
        day = passage.message.created_at.date()
        cost = passage.tokens + _LINE_TOKENS + (0 if day in days else _DATE_TOKENS)
        if cost > room:
            continue
        words = text_of(passage.message.body)[passage.start : passage.end]
        if len(words) < _LONG_ENOUGH_TO_REPEAT or (day, words) not in said:
            room -= cost
            days.add(day)
            said.add((day, words))
            chosen.append(passage)
    return chosen


def _in_order(passages: Sequence[Passage]) -> list[Passage]:
    """Other sessions' passages go by time; this session's keep the order of its log, whatever their times say."""
    own = sorted([each for each in passages if not each.foreign], key=lambda each: (each.message.seq, each.start))
    if len(own) == len(passages):
        return own
    foreign = sorted(
        [each for each in passages if each.foreign],
        key=lambda each: (each.message.created_at, each.message.owner, each.message.seq, each.start),
    )
    return list(merge(foreign, own, key=lambda each: each.message.created_at))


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
        text, end = text_of(message.body), passage.end
        parts.append((text[passage.start : end], message if end - passage.start == len(text) else None))
        if end < len(text):
            parts.append(("…", None))
    return parts


def _framed(parts: Sequence[Part]) -> Message:
    return {"role": "user", "content": frame(_TAG, "".join([text for text, _ in parts]))}


def _counted(message: Message, parts: Sequence[Part], counter: TokenCounter) -> int:
    """From the stored counts where that is exact: not if the frame had to escape some of the words."""
    if not has_seams(counter) or "&lt;" in message["content"]:
        return counter.message(message)
    framed = [(f"<{_TAG}>\n", None), *parts, (f"\n</{_TAG}>", None)]
    return counter.message(message | {"content": ""}) + stitched_tokens(framed, counter)


def _speaker(body: Message) -> str:
    name, role = body.get("name"), str(body["role"])
    return " ".join(name[:64].split()) or role if isinstance(name, str) else role
