"""The builder's input and output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from service.context.budget import Budget
from service.context.quotes import Quotes
from service.context.ranges import Ranges
from service.context.shares import Shares
from service.conversation.frozen import frozen
from service.conversation.messages import Message, Passage, StoredMessage
from service.conversation.options import Strategy
from service.conversation.prompt_parts import PartName, ProfilePart
from service.conversation.sessions import Pin, Summary


@dataclass(frozen=True, slots=True, kw_only=True)
class PromptInputs:
    """All that a prompt may be made of. Stored messages carry the counts of the counter that it is built with."""

    strategy: Strategy
    budget: Budget
    system: Message | None = None
    system_tokens: int = 0
    recent: Sequence[StoredMessage] = ()
    """The newest stored messages, oldest first. They may start anywhere and have gaps."""
    unread: Ranges = field(default_factory=list)
    """The gaps in `recent` that are the middles of long tool loops, and not erased messages."""
    new: Sequence[StoredMessage] = ()
    """This call's messages, with the seqs that they will get."""
    profile: ProfilePart | None = None
    pinned: Sequence[tuple[Pin, StoredMessage]] = ()
    summary: Summary | None = None
    kept: Quotes | None = None
    """The user's older words, within their standing share."""
    folded_through: int = 0
    """The last seq that kept words were chosen from. The recent turns start after it, or else after the summary."""
    passages: Sequence[Passage] = ()
    """Recall's candidates, best first."""
    background: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    history_tokens: int = 0
    """The size of all stored messages before `new`."""
    keep_unsummarised: bool = False
    """Messages past the watermark stay, even beyond `budget.history`, while they fit `budget.prompt`."""
    compacted: bool = False
    """The summary stands for what it covers, even where all of that would fit."""


@frozen
class Prompt:
    messages: list[Message]
    tokens: int
    shares: Shares
    """The standing split of the room for history, which the worker sizes and times summaries by."""
    report: dict[str, Any]
    budget: Budget
    """The budget that was given, unless its automatic reserve had to yield to the new turn."""
    part_ends: dict[PartName, int]
    """The index in `messages` at which each non-empty part ends."""
    min_tokens: int
    """The size that it could shrink to, if all that is optional left it."""
