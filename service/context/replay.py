"""The prompt that a past turn sent, rebuilt from its report and the log."""

from collections.abc import Mapping
from math import inf
from typing import Any

from service.context.clipping import clip_body
from service.context.layout import background_part, pinned_part, preference_part, summary_part
from service.context.pairing import INTERRUPTED, pair
from service.context.quotes import KEPT, RECALLED, render
from service.context.ranges import Ranges, holds, union
from service.context.step_records import StepRecord, record_steps, with_record
from service.context.tool_calls import arranged
from service.context.truncation import truncate_message
from service.conversation.messages import Message, Passage, StoredMessage, owner_of
from service.conversation.prompt_parts import PARTS, PartName
from service.conversation.sessions import Summary
from service.tokens.counter import TokenCounter

BACKGROUND_PLACEHOLDER = "[background is not stored]"


def quoted_seqs(report: Mapping[str, Any]) -> set[int]:
    """The session's own messages that the prompt held away from their place."""
    recalled = (each["seq"] for each in report["recalled"] if not each.get("foreign"))
    return {*report["pinned"], *recalled, *(seq for seq, _, _, *owner in report.get("kept", ()) if not owner)}


def ranges_read(report: Mapping[str, Any]) -> Ranges:
    """The session's own messages that the prompt held in their place, or made a record of."""
    return union(report["verbatim"] + report.get("folded", []))


def foreign_places(report: Mapping[str, Any]) -> set[tuple[str, int]]:
    """The owner and seq of each message that the prompt quoted from another session."""
    recalled = ((owner_of(each["id"]), each["seq"]) for each in report["recalled"] if each.get("foreign"))
    return {*recalled, *((owner[0], seq) for seq, _, _, *owner in report.get("kept", ()) if owner)}


def replay(
    report: Mapping[str, Any],
    *,
    system: Message | None,
    messages: Mapping[str, StoredMessage],
    summary: Summary | None,
    counter: TokenCounter,
    profile: Message | None = None,
) -> dict[PartName, list[Message]]:
    """The prompt by part. `messages` are those that the report names, by id, less any that have been erased since."""
    foreign = foreign_places(report)
    by_place = {(each.owner, each.seq): each for each in messages.values()}
    own = {seq: each for (owner, seq), each in by_place.items() if (owner, seq) not in foreign}
    kept = [
        Passage(message, start, end, tokens=0, foreign=bool(owner))
        for seq, start, end, *owner in report.get("kept", ())
        if (message := by_place.get((owner[0], seq)) if owner else own.get(seq))
    ]
    held, _ = arranged([own[seq] for seq in sorted(own) if holds(report["verbatim"], seq)], (), counter)
    verbatim, _ = pair(held, counter)
    lifted = [own[seq] for seq in report["pinned"] if seq in own and not holds(report["verbatim"], seq)]
    passages = [
        Passage(messages[each["id"]], each["start"], each["end"], tokens=0, foreign="foreign" in each)
        for each in report["recalled"]
        if each["id"] in messages
    ]
    clipped = set(report["clipped"])

    def as_sent(message: StoredMessage | StepRecord) -> Message:
        if isinstance(message, StepRecord) or message.seq not in clipped or message.body.get("content") == INTERRUPTED:
            return message.body
        cap = next(cap for seq, cap in reversed(report["clipped_to"]) if seq <= message.seq)
        if "shown" not in report:
            return truncate_message(message.body, cap, counter)
        return clip_body(message.body, message.seq, cap, counter).body

    def in_place(first: int, last: float) -> list[Message]:
        record = None
        for each in report.get("records", ()):
            seqs = [seq for low, high in report["folded"] for seq in range(low, high + 1)]
            steps = [own[seq] for seq in seqs if each["first"] <= seq <= each["last"] and seq in own]
            if steps and first <= each["last"] <= last:
                omitted_from = each["first"] if each["first"] < steps[0].seq else None
                record = record_steps(steps, omitted_from, each["cap"], counter)
        return [as_sent(each) for each in with_record([each for each in verbatim if first <= each.seq <= last], record)]

    tokens = report["tokens"]
    parts: dict[PartName, list[Message]] = {
        "pinned": [
            (preference_part if each.seq in report["excerpted"] else pinned_part)(each, counter).body for each in lifted
        ],
        "recent": in_place(1, report["turn_seq"] - 1),
        "new": in_place(report["turn_seq"], inf),
    }
    if system and tokens["system"]:
        parts["system"] = [system]
    if profile:
        parts["profile"] = [profile]
    if summary and tokens["summary"]:
        parts["summary"] = [summary_part(summary, report["summary_clipped_to"], counter).body]
    if kept:
        parts["kept"] = [render(KEPT, kept, counter)]
    if passages:
        parts["recalled"] = [render(RECALLED, passages, counter)]
    if tokens["background"]:
        parts["background"] = [background_part(BACKGROUND_PLACEHOLDER, None, counter).body]
    return {name: parts.get(name, []) for name in PARTS}
