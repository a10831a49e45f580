"""A profile's entry: one sentence of the user's, with its topic, date and source."""

from datetime import datetime
from typing import Literal, get_args

from service.conversation.frozen import frozen

Topic = Literal[
    "name", "home", "contact", "family", "work", "health", "diet", "instruction", "preference", "possession", "plan",
    "other",
]  # fmt: skip
"""A closed list, so that no word of the model's own ever stands in a profile."""
TOPICS: tuple[Topic, ...] = get_args(Topic)

LONGEST_ENTRY = 500
"""Characters. A longer sentence is a pasted text."""
REPLACED = 0
"""The priority of an entry that has left the prompt."""
_ESSENTIAL = frozenset({"name", "home", "health", "diet", "instruction"})
"""Topics that bear on requests which never mention them."""


@frozen
class Entry:
    id: str
    text: str
    topic: Topic
    said_at: datetime
    """When the user said it, or an operator wrote it."""
    by_hand: bool = False
    """An operator added or corrected it. The model never replaces such an entry."""
    session_id: str | None = None
    seq: int | None = None
    replaced_by: str | None = None
    """The entry that stands in its place now, which may have been removed since."""

    def priority(self, *, replaces_another: bool = False) -> int:
        """Which entries a prompt keeps when not all fit: higher first, and then newer first."""
        if self.replaced_by:
            return REPLACED
        return 4 if self.by_hand else 1 + (replaces_another or self.topic in _ESSENTIAL) + replaces_another
