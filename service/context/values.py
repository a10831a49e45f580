"""What goes into the builder, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from service.context.budget import Budget
from service.context.shares import Shares
from service.conversation.messages import Message, Passage, StoredMessage
from service.conversation.options import Strategy
from service.conversation.sessions import Pin, Summary


@dataclass(frozen=True, slots=True, kw_only=True)
class PromptInputs:
    """Every stored message here carries the count of the counter that the prompt is built with."""

    strategy: Strategy
    budget: Budget
    system: Message | None = None
    system_tokens: int = 0
    recent: Sequence[StoredMessage] = ()
    """A tail of the log, oldest first. It may start anywhere and have gaps."""
    new: Sequence[StoredMessage] = ()
    """This call's messages, with the seqs that they will get."""
    pinned: Sequence[tuple[Pin, StoredMessage]] = ()
    summary: Summary | None = None
    passages: Sequence[Passage] = ()
    """Recall's candidates, best first."""
    background: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    history_tokens: int = 0
    """The size of all stored messages before `new`."""
    keep_unsummarised: bool = False
    """Messages past the watermark stay, even beyond `budget.history`, while they fit `budget.prompt`."""


@dataclass(frozen=True, slots=True)
class Prompt:
    messages: list[Message]
    tokens: int
    shares: Shares
    """The standing split of the room for history, which the worker sizes and times summaries by."""
    report: dict[str, Any]
    budget: Budget
    """The budget that was given, unless its automatic reserve had to yield to the new turn."""
