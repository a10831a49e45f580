"""The messages of kept words and of recalled passages: verbatim, dated, and in the order that they were said."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from heapq import merge
from operator import attrgetter

from service.context.frames import frame
from service.context.lines import LABEL_TOKENS, line_of, lines_of
from service.context.stitching import fixed_tokens, framing_tokens
from service.conversation.messages import Message, Passage
from service.tokens.counter import TokenCounter

KEPT, RECALLED = "earlier", "recalled"
"""The tags around the two."""

_FRAME_TOKENS, _DATE_TOKENS = 12, 7
"""Estimates for the tag and a day's heading."""
_SHORTEST_REPEAT = 30
"""Characters. Longer words that were said twice on one day are quoted once; shorter ones may answer two things."""

_SEQ, _IS_EXACT = attrgetter("seq"), attrgetter("is_exact")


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
        quoted, same = self._by_message, self._identities
        return [
            each
            for each in passages
            if id(each) not in same
            and not (each.message_id in quoted and any(_contains(held, each) for held in quoted[each.message_id]))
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
    def _identities(self) -> set[int]:
        """Recall mostly offers the very objects that it holds."""
        return set(map(id, self.passages))

    @cached_property
    def _by_message(self) -> dict[str, list[Passage]]:
        passages: dict[str, list[Passage]] = {}
        for each in self.passages:
            passages.setdefault(each.message_id, []).append(each)
        return passages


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
        # Some sizes were estimates. Taking off the same part of them as was too much nearly always settles it.
        excess = (tokens - room) * sum([each.tokens for each in ordered]) / tokens
        while chosen and excess >= 0:
            excess -= chosen.pop().tokens + LABEL_TOKENS
    return None


def render(tag: str, passages: Sequence[Passage], counter: TokenCounter) -> Message:
    return _quote(tag, _in_order(passages), counter)[0]


def _fitting(passages: Sequence[Passage], room: int, counter: TokenCounter) -> list[Passage]:
    """A passage that contains earlier ones costs only what it adds to them."""
    chosen, name = [], counter.name
    by_message: dict[str, Sequence[Passage]] = {}
    said_by_day: defaultdict[date, set[str]] = defaultdict(set)
    for passage in passages:
        said = said_by_day[passage.day]
        left = room if said else room - _DATE_TOKENS
        together: Sequence[Passage] = (passage,)
        if passage.message_id in by_message:
            quoted = by_message[passage.message_id]
            apart = [each for each in quoted if _contains(each, passage) or not _contains(passage, each)]
            if any(each.start < passage.end and passage.start < each.end for each in apart):
                continue
            left += sum([line_of(each, counter).tokens_apart for each in quoted if _contains(passage, each)])
            together = (*apart, passage)
        if passage.tokens >= left or (passage.words in said and len(passage.words) >= _SHORTEST_REPEAT):
            continue
        line = passage.line
        left -= (line if line and line.counter == name else line_of(passage, counter)).tokens_apart
        if left >= 0:
            room = left
            said.add(passage.words)
            by_message[passage.message_id] = together
            chosen.append(passage)
    return chosen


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
    firsts, lines = lines_of(ordered, counter)
    heading = f"{firsts[0].day}\n"
    parts, tokens = [heading], fixed_tokens(counter, heading) + lines[-1].tokens
    for passage, line, following in zip(firsts, lines, firsts[1:], strict=False):
        if following.day != passage.day:
            heading = f"{following.day}\n"
            parts += line.text, "\n", heading
            tokens += line.tokens + fixed_tokens(counter, heading)
        elif following.seq == passage.seq + 1 and following.message.owner == passage.message.owner:
            parts += line.text, "\n"
            tokens += line.tokens
        else:
            parts += line.text, "\n\n"
            tokens += line.tokens_apart
    content = frame(tag, "".join([*parts, lines[-1].text]))
    message = {"role": "user", "content": content}
    if not all(map(_IS_EXACT, lines)) or "&lt;" in content:  # The frame has escaped some of the words.
        return message, counter.message(message)
    return message, tokens + framing_tokens(counter, "user") + fixed_tokens(counter, f"<{tag}>\n</{tag}>")
