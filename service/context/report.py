"""What a prompt holds, and the account of it that is stored with each turn. The account holds no message text."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from service.context.budget import Budget
from service.context.clipping import Clipped, Sized, tokens_of
from service.context.layout import arrange
from service.context.past import PackedHistory
from service.context.turn import OpenTurn
from service.context.values import PromptInputs
from service.conversation.messages import Message, Passage, StoredMessage

Ranges = list[list[int]]


@dataclass(frozen=True, slots=True)
class Selection:
    keeps_system: bool
    pins: dict[int, Sized]
    """Every pin that is honoured, whether or not it stands in its own place."""
    carried: PackedHistory
    background: Sized | None
    asked: list[StoredMessage]
    loop: list[StoredMessage]


def assemble(
    chosen: Selection, given: PromptInputs, turn: OpenTurn, budget: Budget, overhead: int
) -> tuple[list[Message], dict[str, Any]]:
    """The messages, and a report whose `tokens` add up to its `prompt_tokens`."""
    summary, recalled, recent = chosen.carried.summary, chosen.carried.recalled, chosen.carried.window.messages
    opened = chosen.asked + chosen.loop
    runs = [[run[0].seq, run[-1].seq] for run in (recent, chosen.asked, chosen.loop) if run]
    verbatim = _without(
        _joined(runs), sorted([*chosen.carried.window.gap, *_singly(chosen.carried.orphans + turn.orphans)])
    )
    lifted = {seq: part for seq, part in sorted(chosen.pins.items()) if not holds(verbatim, seq)}
    passages = recalled.passages if recalled else ()
    quoted = _singly([*lifted, *(each.message.seq for each in passages if not each.foreign)])
    covered = [[1, given.summary.through_seq]] if summary and given.summary else []
    clipped = [each for each in (*chosen.carried.window.clipped, *opened) if isinstance(each, Clipped)]
    tokens = {
        "system": given.system_tokens if chosen.keeps_system else 0,
        "pinned": sum([each.tokens for each in lifted.values()]),
        "summary": summary.tokens if summary else 0,
        "recent": tokens_of(recent),
        "recalled": recalled.tokens if recalled else 0,
        "background": chosen.background.tokens if chosen.background else 0,
        "new": tokens_of(opened),
        "overhead": overhead,
    }
    messages = arrange(
        system=given.system if chosen.keeps_system else None,
        pinned=[each.body for each in lifted.values()],
        summary=summary.body if summary else None,
        recent=[each.body for each in recent],
        recalled=recalled.message if recalled else None,
        background=chosen.background.body if chosen.background else None,
        turn=[each.body for each in opened],
    )
    unchosen = overhead + given.system_tokens + tokens["background"]
    return messages, {
        "strategy": given.strategy,
        "budget": {
            "window": budget.window,
            "reserve": budget.reserve,
            "prompt": budget.prompt,
            "history": budget.history,
        },
        "prompt_tokens": sum(tokens.values()),
        "tokens": tokens,
        "verbatim": verbatim,
        "summarised": _without(covered, verbatim),
        "left_out": _without([[1, turn.last_seq]], _joined(verbatim + covered + quoted)),
        "pinned": sorted(chosen.pins),
        "excerpted": [seq for seq, part in lifted.items() if part.is_excerpt],
        "recalled": [_reference(each) for each in passages],
        "clipped": [each.seq for each in clipped],
        "clipped_to": _caps(clipped),
        "summary_version": given.summary.version if summary and given.summary else None,
        "summary_clipped_to": summary.cap if summary else None,
        "background_clipped_to": chosen.background.cap if chosen.background else 0 if given.background else None,
        "turn_seq": turn.first_seq,
        "full_history_tokens": unchosen + given.history_tokens + tokens_of(given.new),
    }


def holds(ranges: Ranges, seq: int) -> bool:
    return any(first <= seq <= last for first, last in ranges)


def _reference(passage: Passage) -> dict[str, Any]:
    message = passage.message
    reference = {"id": message.id, "seq": message.seq, "start": passage.start, "end": passage.end}
    return reference | {"foreign": True} if passage.foreign else reference


def _caps(clipped: list[Clipped]) -> list[list[int]]:
    """[seq, tokens]: the cap of that clipped message and of those after it."""
    caps: list[list[int]] = []
    for each in clipped:
        if not caps or caps[-1][1] != each.cap:
            caps.append([each.seq, each.cap])
    return caps


def _singly(seqs: Iterable[int]) -> Ranges:
    return [[seq, seq] for seq in sorted(seqs)]


def _joined(ranges: Ranges) -> Ranges:
    joined: Ranges = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1] + 1:
            joined[-1][1] = max(joined[-1][1], last)
        else:
            joined.append([first, last])
    return joined


def _without(ranges: Ranges, holes: Ranges) -> Ranges:
    """Both are sorted, and `ranges` are few."""
    left: Ranges = []
    for first, last in ranges:
        start = first
        for hole_first, hole_last in holes:
            if hole_last >= start and hole_first <= last:
                if hole_first > start:
                    left.append([start, hole_first - 1])
                start = hole_last + 1
        if start <= last:
            left.append([start, last])
    return left
