"""The report of what a prompt holds and why. It is stored with each turn, and holds no message text."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from service.context.budget import Budget
from service.context.clipping import Clipped, Counted, tokens_of
from service.context.folding import FoldedLoop
from service.context.history import PackedHistory
from service.context.open_turn import OpenTurn
from service.context.ranges import Ranges, holds, ranges_of, union, without
from service.context.reasons import Reason, explain
from service.context.step_records import StepRecord, with_record
from service.context.values import PromptInputs
from service.conversation.frozen import frozen
from service.conversation.messages import Passage, StoredMessage
from service.conversation.prompt_parts import PARTS, PartName, ProfilePart

_PIN_REASONS: dict[str, Reason] = {"manual": "pinned", "preference": "pinned_preference", "keyword": "pinned_keyword"}


@frozen
class PromptContents:
    """What the builder chose for a prompt."""

    system: Counted | None
    profile: ProfilePart | None
    pins: dict[int, Counted]
    """Every pin that is honoured, whether or not it stands in its own place."""
    history: PackedHistory
    history_record: StepRecord | None
    background: Counted | None
    asked: list[StoredMessage]
    loop: FoldedLoop
    newest: list[StoredMessage]


Parts = dict[PartName, Sequence[Counted | StoredMessage | StepRecord]]


def assemble(
    chosen: PromptContents, inputs: PromptInputs, turn: OpenTurn, budget: Budget, overhead: int
) -> tuple[Parts, dict[str, Any]]:
    """The prompt's parts, and a report whose `tokens` add up to its `prompt_tokens`."""
    summary, recalled, window = chosen.history.summary, chosen.history.recalled, chosen.history.window
    kept = chosen.history.kept
    steps = chosen.loop.steps + chosen.newest
    opened = chosen.asked + steps
    records = [each for each in (chosen.history_record, chosen.loop.record) if each]
    folded = [pair for each in records for pair in each.folded]
    orphans = ranges_of(chosen.history.orphans + chosen.loop.orphans + turn.orphans)
    runs = [[run[0].seq, run[-1].seq] for run in (window.messages, chosen.asked, steps) if run]
    verbatim = without(union(runs), sorted([*window.gap, *orphans]))
    lifted = {seq: part for seq, part in sorted(chosen.pins.items()) if not holds(verbatim, seq)}
    parts: Parts = {
        "system": _optional(chosen.system),
        "profile": [Counted(chosen.profile.message, chosen.profile.tokens)] if chosen.profile else (),
        "pinned": list(lifted.values()),
        "kept": [Counted(kept.message, kept.tokens)] if kept else (),
        "summary": _optional(summary),
        "recent": with_record(window.messages, chosen.history_record),
        "recalled": [Counted(recalled.message, recalled.tokens)] if recalled else (),
        "background": _optional(chosen.background),
        "new": with_record(opened, chosen.loop.record),
    }
    tokens: dict[str, int] = {name: sum([each.tokens for each in parts[name]]) for name in PARTS}
    tokens["overhead"] = overhead
    passages = recalled.passages if recalled else ()
    through = inputs.summary.through_seq if summary and inputs.summary else 0
    covered = [[1, through]] if through else []
    quoted = [*lifted, *[each.seq for each in passages if each.seq > through and not each.foreign]]
    if kept:
        quoted += kept.own_seqs[bisect_right(kept.own_seqs, through) :]
    clipped = [each for each in (*window.clipped, *opened) if isinstance(each, Clipped)]
    excerpts = {seq: part.shown for seq, part in lifted.items() if part.shown is not None}
    shown = excerpts | {each.seq: each.shown for each in clipped}
    unchosen = overhead + inputs.system_tokens + tokens["background"]
    report = {
        "strategy": inputs.strategy,
        "budget": {
            "window": budget.window,
            "reserve": budget.reserve,
            "prompt": budget.prompt,
            "history": budget.history,
        },
        "prompt_tokens": sum(tokens.values()),
        "tokens": tokens,
        "verbatim": verbatim,
        "summarised": without(covered, verbatim),
        "left_out": without([[1, turn.last_seq]], union(verbatim + covered + folded + [[seq, seq] for seq in quoted])),
        "folded": folded,
        "records": [_described(each) for each in records],
        "profile": list(chosen.profile.ids) if chosen.profile else [],
        "pinned": sorted(chosen.pins),
        "excerpted": list(excerpts),
        "kept": kept.references if kept else [],
        "recalled": _references(passages),
        "clipped": [each.seq for each in clipped],
        "clipped_to": _caps(clipped),
        "shown": [{"seq": seq, "spans": [list(span) for span in shown[seq]]} for seq in sorted(shown)],
        "summary_version": inputs.summary.version if summary and inputs.summary else None,
        "summary_clipped_to": summary.cap if summary else None,
        "background_clipped_to": chosen.background.cap if chosen.background else 0 if inputs.background else None,
        "turn_seq": turn.first_seq,
        "full_history_tokens": unchosen + inputs.history_tokens + tokens_of(inputs.new),
    }
    report["reasons"] = explain(report, pins=_pin_reasons(chosen, inputs), absent=_absences(inputs, orphans))
    return parts, report


def _optional(part: Counted | None) -> Sequence[Counted]:
    return (part,) if part else ()


def _pin_reasons(chosen: PromptContents, inputs: PromptInputs) -> list[tuple[Reason, Ranges]]:
    honoured = [pin for pin, _ in inputs.pinned if pin.seq in chosen.pins]
    return [
        (reason, ranges_of(pin.seq for pin in honoured if pin.reason == kind))
        for kind, reason in _PIN_REASONS.items()
        if honoured
    ]


def _absences(inputs: PromptInputs, orphans: Ranges) -> list[tuple[Reason, Ranges]]:
    causes: list[tuple[Reason, Ranges]] = [("no_call", orphans)]
    first = next(iter(inputs.recent or inputs.new), None)
    if first and first.seq > 1 and inputs.history_tokens <= tokens_of(inputs.recent):
        causes.append(("erased", [[1, first.seq - 1]]))
    if inputs.summary and inputs.strategy in ("summary", "memory"):
        causes.append(("summary_over_budget", [[1, inputs.summary.through_seq]]))
    return causes


def _described(record: StepRecord) -> dict[str, int]:
    first, last = record.omitted_from or record.folded[0][0], record.folded[-1][1]
    return {"first": first, "last": last, "tokens": record.tokens, "cap": record.cap}


def _references(passages: Sequence[Passage]) -> list[dict[str, Any]]:
    return [
        {"id": each.message_id, "seq": each.seq, "start": each.start, "end": each.end, "foreign": True}
        if each.foreign
        else {"id": each.message_id, "seq": each.seq, "start": each.start, "end": each.end}
        for each in passages
    ]


def _caps(clipped: list[Clipped]) -> list[list[int]]:
    """[seq, tokens]: the cap of that clipped message and of those after it."""
    caps: list[list[int]] = []
    for each in clipped:
        if not caps or caps[-1][1] != each.cap:
            caps.append([each.seq, each.cap])
    return caps
