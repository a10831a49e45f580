"""How a summary's share is divided among chapters: their length, which to merge, and what a correction replaces."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from service.conversation.chapters import SEPARATOR, Chapter, joined_tokens
from service.conversation.frozen import frozen

ONE_CHAPTER_BELOW = 400
"""Tokens of share. Several chapters would each be too short to say anything, so one is rewritten at every fold."""
MOST_CHAPTERS = 16
"""Every version lists its chapters, so their number is bounded even if the model writes very little."""
_CHAPTERS_A_SHARE = 4
_EXCESS_TOLERATED = 8
"""Chapters may pass their share by an eighth before a correction is merged: the share wavers by as much."""
_SHORTEST_CHAPTER = 130
"""Tokens: a handful of facts."""
_LONGEST_CHAPTER = 800
"""Tokens: a twentieth of the most that one call reads."""


@frozen
class Outline:
    """A row of chapters, and the tokens that they may take together."""

    chapters: Sequence[Chapter]
    share: int

    @property
    def corrections(self) -> list[Chapter]:
        """The hand-written chapters, if they leave the model a third of the share. They then stay word for word."""
        by_hand = [each for each in self.chapters if each.by_hand]
        return by_hand if 3 * joined_tokens(by_hand) <= 2 * self.share else []

    @property
    def is_rolling(self) -> bool:
        return self._room < ONE_CHAPTER_BELOW

    @property
    def chapter_length(self) -> int:
        if self.is_rolling:
            return self._room
        return min(max(self._room // _CHAPTERS_A_SHARE, _SHORTEST_CHAPTER), _LONGEST_CHAPTER)

    @property
    def _room(self) -> int:
        return self.share - sum(each.tokens + 1 for each in self.corrections)

    def gaps(self, through: int) -> list[tuple[int, int]]:
        """Each `after` and `through` of a range up to `through` that no chapter covers."""
        ends = [0, *(each.through_seq for each in self.chapters)]
        starts = [*(each.after_seq for each in self.chapters), through]
        return [(end, start) for end, start in zip(ends, starts, strict=True) if end < start]

    def to_extend(self, after: int) -> Chapter | None:
        """The chapter that the messages after `after` are written into, if they get none of their own."""
        ending = [each for each in self.chapters if each.through_seq == after and each not in self.corrections]
        return ending[-1] if self.is_rolling and ending and ending[-1].tokens <= 2 * self.chapter_length else None

    def to_merge(self) -> list[tuple[Chapter, Chapter]]:
        """Neighbours that could be merged, best first. None while the chapters fit.

        The best pair covers least for its age. So the oldest merge first and come to cover most, but no text is
        rewritten at every fold: each is merged a logarithmic number of times.
        """
        excess = joined_tokens(self.chapters) - self.share
        is_crowded = len(self.chapters) > MOST_CHAPTERS
        if excess <= 0 and not is_crowded:
            return []
        since = list(accumulate(each.covered_tokens for each in reversed(self.chapters)))[::-1]
        corrections = {each.id for each in self.corrections}
        ranked = sorted(
            zip(pairwise(self.chapters), since, strict=False),
            key=lambda entry: (
                any(each.id in corrections for each in entry[0]),
                sum(each.covered_tokens for each in entry[0]) / (entry[1] + 1),
            ),
        )
        must_fit = is_crowded or excess > self.share // _EXCESS_TOLERATED
        return [pair for pair, _ in ranked if must_fit or corrections.isdisjoint(each.id for each in pair)]


def unedited(chapters: Sequence[Chapter], text: str, *, keep_end: bool) -> tuple[list[Chapter], str, list[Chapter]]:
    """The chapters that `text` opens with unchanged, the edited text after them, and the chapters that it ends with.

    At least one chapter is left for the edited text to replace.
    """
    before: list[Chapter] = []
    after: list[Chapter] = []
    rest = list(chapters)
    while len(rest) > 1 and (shorter := text.removeprefix(rest[0].shown + SEPARATOR)) != text and shorter.strip():
        text = shorter
        before.append(rest.pop(0))
    while keep_end and len(rest) > 1 and (shorter := text.removesuffix(SEPARATOR + rest[-1].shown)) != text:
        if not shorter.strip():
            break
        text = shorter
        after.insert(0, rest.pop())
    return before, text, after
