"""The prompt that a past turn sent, rebuilt from its report and the log."""

from collections.abc import Mapping
from typing import Any

from service.context.clipping import clip_body
from service.context.layout import background_part, pinned_part, preference_part, summary_part
from service.context.pairing import INTERRUPTED, pair
from service.context.ranges import holds
from service.context.recalled import render
from service.context.truncation import truncate_message
from service.conversation.messages import Message, Passage, StoredMessage
from service.conversation.prompt_parts import PARTS, PartName
from service.conversation.sessions import Summary
from service.tokens.counter import TokenCounter

BACKGROUND_PLACEHOLDER = "[background is not stored]"


def replay(
    report: Mapping[str, Any],
    *,
    system: Message | None,
    messages: Mapping[str, StoredMessage],
    summary: Summary | None,
    counter: TokenCounter,
) -> dict[PartName, list[Message]]:
    """The prompt by part. `messages` are those that the report names, by id, less any that have been erased since."""
    foreign = {each["id"] for each in report["recalled"] if each.get("foreign")}
    own = {each.seq: each for key, each in messages.items() if key not in foreign}
    verbatim, _ = pair([own[seq] for seq in sorted(own) if holds(report["verbatim"], seq)], counter)
    lifted = [own[seq] for seq in report["pinned"] if seq in own and not holds(report["verbatim"], seq)]
    passages = [
        Passage(messages[each["id"]], each["start"], each["end"], tokens=0, score=0, foreign=each["id"] in foreign)
        for each in report["recalled"]
        if each["id"] in messages
    ]
    clipped = set(report["clipped"])

    def as_sent(message: StoredMessage) -> Message:
        if message.seq not in clipped or message.body.get("content") == INTERRUPTED:
            return message.body
        cap = next(cap for seq, cap in reversed(report["clipped_to"]) if seq <= message.seq)
        if "shown" not in report:
            return truncate_message(message.body, cap, counter)
        return clip_body(message.body, message.seq, cap, counter).body

    tokens = report["tokens"]
    parts: dict[PartName, list[Message]] = {
        "pinned": [
            (preference_part if each.seq in report["excerpted"] else pinned_part)(each, counter).body for each in lifted
        ],
        "recent": [as_sent(each) for each in verbatim if each.seq < report["turn_seq"]],
        "new": [as_sent(each) for each in verbatim if each.seq >= report["turn_seq"]],
    }
    if system and tokens["system"]:
        parts["system"] = [system]
    if summary and tokens["summary"]:
        parts["summary"] = [summary_part(summary, report["summary_clipped_to"], counter).body]
    if passages:
        parts["recalled"] = [render(passages)]
    if tokens["background"]:
        parts["background"] = [background_part(BACKGROUND_PLACEHOLDER, None, counter).body]
    return {name: parts.get(name, []) for name in PARTS}
