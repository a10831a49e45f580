"""The messages of kept words and of recalled passages: verbatim, dated, and in the order that they were said."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from heapq import merge
from itertools import groupby
from operator import attrgetter

from service.context.frames import frame
from service.context.stitching import fixed_tokens, framing_tokens, has_seams, line_tokens
from service.conversation.messages import Line, Message, Passage, quotable_text
from service.tokens.counter import TokenCounter

KEPT, RECALLED = "earlier", "recalled"
"""The tags around the two."""

_FRAME_TOKENS, _DATE_TOKENS, _LINE_TOKENS = 12, 7, 1
"""Estimates for the tag, a day's heading and a speaker's label."""
_SHORTEST_REPEAT = 30
"""Characters. Longer words that were said twice on one day are quoted once; shorter ones may answer two things."""

_SEQ, _MESSAGE_ID = attrgetter("seq"), attrgetter("message_id")


@dataclass(frozen=True)
class Quotes:
    message: Message
    tokens: int
    passages: Sequence[Passage]
    """In the order that they stand in the message."""
    ranked: Sequence[Passage]
    """Best first, to choose among them again for a smaller room."""

    def lacking(self, passages: Sequence[Passage]) -> list[Passage]:
        """Those whose words it does not hold."""
        quoted = self._spans
        return [
            each
            for each in passages
            if each.message_id not in quoted
            or not any(start <= each.start and each.end <= end for start, end in quoted[each.message_id])
        ]

    @cached_property
    def references(self) -> list[list[int | str]]:
        """`[seq, start, end]` for each passage, and the session that wrote it if that is another."""
        return [
            [each.seq, each.start, each.end, each.message.owner] if each.foreign else [each.seq, each.start, each.end]
            for each in self.passages
        ]

    @cached_property
    def own_seqs(self) -> list[int]:
        return [each.seq for each in self.passages if not each.foreign]

    @property
    def has_foreign(self) -> bool:
        return len(self.own_seqs) < len(self.passages)

    @cached_property
    def _spans(self) -> dict[str, list[tuple[int, int]]]:
        spans: dict[str, list[tuple[int, int]]] = {}
        for each in self.passages:
            spans.setdefault(each.message_id, []).append((each.start, each.end))
        return spans


def rough_tokens(passages: Sequence[Passage]) -> int:
    """Room that is very likely enough for them all."""
    if not passages:
        return 0
    words = sum([passage.tokens for passage in passages])
    days = len({passage.day for passage in passages})
    return 2 * _FRAME_TOKENS + days * _DATE_TOKENS + 4 * len(passages) + words + words // 16


def pack(tag: str, passages: Sequence[Passage], room: int, counter: TokenCounter) -> Quotes | None:
    """The best of `passages`, which come best first, that fit `room`."""
    chosen = _fitting(passages, room - _FRAME_TOKENS, counter)
    while chosen:
        ordered = _in_order(chosen)
        message, tokens = _quote(tag, ordered, counter)
        if tokens <= room:
            return Quotes(message, tokens, ordered, chosen)
        # Sizes were estimates. Taking off the same part of them as was too much nearly always settles it.
        excess = (tokens - room) * sum([each.tokens for each in ordered]) / tokens
        while chosen and excess >= 0:
            excess -= chosen.pop().tokens + _LINE_TOKENS
    return None


def render(tag: str, passages: Sequence[Passage], counter: TokenCounter) -> Message:
    return _quote(tag, _in_order(passages), counter)[0]


def _fitting(passages: Sequence[Passage], room: int, counter: TokenCounter) -> list[Passage]:
    """A passage that contains earlier ones costs only what it adds to them."""
    chosen = []
    by_message: dict[str, Sequence[Passage]] = {}
    said_by_day: dict[date, set[str]] = {}
    for passage in passages:
        said = said_by_day.get(passage.day)
        left = room if said else room - _DATE_TOKENS
        apart: Sequence[Passage] = ()
        if quoted := by_message.get(passage.message_id):
            apart = [each for each in quoted if not _contains(passage, each)]
            if any(each.start < passage.end and passage.start < each.end for each in apart):
                continue
            left += sum([_cost(each, counter) for each in quoted if _contains(passage, each)])
        if passage.tokens >= left or (said and passage.words in said and len(passage.words) >= _SHORTEST_REPEAT):
            continue
        if (left := left - _cost(passage, counter)) >= 0:
            room = left
            said_by_day.setdefault(passage.day, set()).add(passage.words)
            by_message[passage.message_id] = (*apart, passage)
            chosen.append(passage)
    return chosen


def _cost(passage: Passage, counter: TokenCounter) -> int:
    """Of its line: exact where the counts of lines add up."""
    tokens = _line_of(passage, counter).tokens
    return tokens[1] if tokens else passage.tokens + _LINE_TOKENS


def _contains(outer: Passage, inner: Passage) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _in_order(passages: Sequence[Passage]) -> list[Passage]:
    """Other sessions' passages go by time; this session's keep the order of its log, whatever their times say."""
    own = [each for each in passages if not each.foreign]
    if len(set(map(_SEQ, own))) == len(passages):
        return sorted(own, key=_SEQ)
    ordered = sorted(own, key=lambda each: (each.seq, each.start, -each.end))
    if len(own) < len(passages):
        foreign = sorted(
            [each for each in passages if each.foreign],
            key=lambda each: (each.message.created_at, each.message.owner, each.seq, each.start, -each.end),
        )
        ordered = list(merge(foreign, ordered, key=lambda each: each.message.created_at))
    distinct = ordered[:1]
    for each in ordered[1:]:
        if each.message_id != distinct[-1].message_id or each.end > distinct[-1].end:
            distinct.append(each)
    return distinct


def _quote(tag: str, ordered: Sequence[Passage], counter: TokenCounter) -> tuple[Message, int]:
    """The message and its count. A date heads each day, and an empty line marks messages left out."""
    parts: list[str] = []
    tokens, adds_up = 0, True
    last, ends = None, (0, 0)
    for _, (passage, *more) in groupby(ordered, _MESSAGE_ID):
        line = _line((passage, *more), counter) if more else _line_of(passage, counter)
        if last is None or passage.day != last.day:
            heading = f"{passage.day}\n"
            parts += "\n", heading
            tokens += ends[0] + fixed_tokens(counter, heading)
        elif passage.seq == last.seq + 1 and passage.message.owner == last.message.owner:
            parts.append("\n")
            tokens += ends[0]
        else:
            parts.append("\n\n")
            tokens += ends[1]
        parts.append(line.text)
        if line.tokens:
            ends = line.tokens
        else:
            adds_up = False
        last = passage
    content = frame(tag, "".join(parts[1:]))
    message = {"role": "user", "content": content}
    if not adds_up or "&lt;" in content:  # The frame has escaped some of the words.
        return message, counter.message(message)
    return message, tokens + ends[0] + framing_tokens(counter, "user") + fixed_tokens(counter, f"<{tag}>\n</{tag}>")


def _line_of(passage: Passage, counter: TokenCounter) -> Line:
    if not (line := passage.line) or line.counter != counter.name:
        line = passage.line = _line((passage,), counter)
    return line


def _line(passages: Sequence[Passage], counter: TokenCounter) -> Line:
    """Passages of one message, in order. `…` marks words left out."""
    message, end, words = passages[0].message, 0, ""
    for each in passages:
        words += each.words if each.start == end else f"…{each.words}"
        end = each.end
    is_cut = end < len(quotable_text(message.body))
    is_whole = not (is_cut or passages[0].start) and len(passages) == 1
    label, words = f"{_speaker(message.body)}: ", f"{words}…" if is_cut else words
    adds_up = has_seams(counter) and not label.startswith("/")
    tokens = line_tokens(label, words, message if is_whole else None, counter) if adds_up else None
    return Line(label + words, counter.name, tokens)


def _speaker(body: Message) -> str:
    name, role = body.get("name"), str(body["role"])
    return " ".join(name[:64].split()) or role if isinstance(name, str) else role
