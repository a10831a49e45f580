"""The parts of a prompt, in the order that they are sent. What changes least stands first, for the prefix cache."""

from collections.abc import Mapping, Sequence
from typing import Literal

from service.conversation.frozen import frozen
from service.conversation.messages import Message

PartName = Literal["system", "profile", "pinned", "kept", "summary", "recent", "recalled", "background", "new"]


@frozen
class Part:
    changes: Literal["rarely", "at_fold", "grows", "every_turn"]
    """A part that `grows` repeats its previous messages and adds to them, until the next fold."""
    is_history: bool
    """Whether it counts against `max_history_tokens`."""


@frozen
class ProfilePart:
    """The entries of a user's profile that fit its share of a prompt."""

    message: Message
    tokens: int
    ids: tuple[str, ...]


PARTS: dict[PartName, Part] = {
    "system": Part("rarely", is_history=False),
    "profile": Part("rarely", is_history=True),
    "pinned": Part("rarely", is_history=True),
    "kept": Part("at_fold", is_history=True),
    "summary": Part("at_fold", is_history=True),
    "recent": Part("grows", is_history=True),
    "recalled": Part("every_turn", is_history=True),
    "background": Part("every_turn", is_history=False),
    "new": Part("grows", is_history=False),
}


def join_parts(parts: Mapping[PartName, Sequence[Message]]) -> tuple[list[Message], dict[PartName, int]]:
    """The whole prompt, and the index at which each of its non-empty parts ends."""
    messages: list[Message] = []
    ends: dict[PartName, int] = {}
    for name in PARTS:
        if part := parts.get(name):
            messages += part
            ends[name] = len(messages)
    return messages, ends
