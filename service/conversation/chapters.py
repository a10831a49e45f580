"""A chapter: the part of a summary that stands for one range of the log."""

from collections.abc import Sequence
from datetime import datetime

from service.conversation.frozen import frozen

SEPARATOR = "\n\n"
_MOST_RANGES_NAMED = 3
"""In the note on refused messages, which must stay short beside the smallest summary."""


@frozen
class Chapter:
    """Text that stands for the messages with `after_seq < seq <= through_seq`. It never changes once it is stored."""

    id: str
    after_seq: int
    through_seq: int
    text: str
    tokens: int
    covered_tokens: int
    """The size of those messages."""
    as_of: datetime
    """When the last of them was written."""
    by_hand: bool = False
    """An operator wrote it."""
    sources: tuple[str, ...] = ()
    """The ids of the chapters that it was merged from."""
    corrections: tuple[str, ...] = ()
    """The ids of the hand-written chapters that the model read for it or for its sources."""
    left_out: tuple[tuple[int, int], ...] = ()
    """The first and last seq of each run of messages that the model refused to read."""

    def __post_init__(self) -> None:
        # JSON gives lists.
        object.__setattr__(self, "sources", tuple(self.sources))
        object.__setattr__(self, "corrections", tuple(self.corrections))
        object.__setattr__(self, "left_out", tuple((first, last) for first, last in self.left_out))

    @property
    def shown(self) -> str:
        """The text as a prompt holds it, with a note on what was left out."""
        if not self.left_out:
            return self.text
        named = [str(first) if first == last else f"{first}-{last}" for first, last in self.left_out]
        listed = ", ".join(named[:_MOST_RANGES_NAMED]) + (" and others" if named[_MOST_RANGES_NAMED:] else "")
        return f"{self.text}\n[Left out, because the summary model refused it: message {listed}.]".lstrip()


def joined(chapters: Sequence[Chapter]) -> str:
    return SEPARATOR.join(chapter.shown for chapter in chapters)


def joined_tokens(chapters: Sequence[Chapter]) -> int:
    """With one token for each separator."""
    return sum(each.tokens for each in chapters) + max(len(chapters) - 1, 0)
