"""The prompt's message of recalled passages: verbatim, dated, and in the order that they were said."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from heapq import merge

from service.context.frames import frame
from service.conversation.messages import Message, Passage, text_of
from service.tokens.counter import TokenCounter

_FRAME_TOKENS = 12
_DATE_TOKENS = 7
_LINE_TOKENS = 1
_LONG_ENOUGH_TO_REPEAT = 30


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
        message = _rendered(ordered)
        if (tokens := counter.message(message)) <= room:
            return Recalled(message, tokens, tuple(ordered))
        # Sizes were estimates. Taking off the same part of them as was too much nearly always settles it.
        excess = (tokens - room) * sum([each.tokens for each in chosen]) / tokens
        while chosen and excess >= 0:
            excess -= chosen.pop().tokens + _LINE_TOKENS
    return None


def render(passages: Sequence[Passage]) -> Message:
    return _rendered(_in_order(passages))


def _fitting(passages: Sequence[Passage], room: int) -> list[Passage]:
    chosen = []
    days: set[date] = set()
    said: set[tuple[date, str]] = set()
    for passage in passages:
        day = passage.message.created_at.date()
        cost = passage.tokens + _LINE_TOKENS + (0 if day in days else _DATE_TOKENS)
        if cost > room:
            continue
        words = _words(passage)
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


def _rendered(ordered: Sequence[Passage]) -> Message:
    """A date heads each day, an empty line marks messages left out, and `…` words left out of a message."""
    parts: list[str] = []
    previous: Passage | None = None
    for passage in ordered:
        message = passage.message
        before = previous.message if previous else None
        if previous and before and before.seq == message.seq and before.owner == message.owner:
            if previous.end == passage.start and parts[-1] == "…":
                parts.pop()
        else:
            if before is None or before.created_at.date() != message.created_at.date():
                parts.append(f"\n{message.created_at.date()}")
            elif before.seq + 1 != message.seq or before.owner != message.owner:
                parts.append("\n")
            parts.append(f"\n{_speaker(message.body)}: {'…' if passage.start else ''}")
        text = text_of(message.body)
        parts.append(text[passage.start : passage.end])
        if passage.end < len(text):
            parts.append("…")
        previous = passage
    return {"role": "user", "content": frame("recalled", "".join(parts)[1:])}


def _speaker(body: Message) -> str:
    name, role = body.get("name"), str(body["role"])
    return " ".join(name[:64].split()) or role if isinstance(name, str) else role


def _words(passage: Passage) -> str:
    return text_of(passage.message.body)[passage.start : passage.end]
