"""How the room for history is shared among kept words, the summary, recent turns and recalled passages."""

from typing import NamedTuple

from service.conversation.frozen import frozen
from service.conversation.options import Strategy

_SUMMARY_FRAME = 24
"""Tokens of the tag around a summary."""
_SHORTEST_SUMMARY = 24
"""Tokens. The summariser is never asked for less."""
_SHORT_SUMMARY = 120
"""Tokens. Under `memory` a summary has this much where it can; it only has to give the outline."""
_RECALL_TOKENS = 1000
"""About what an ordinary turn recalls. Its share is this and a sixteenth of the room."""
_UNCACHED_ROOM = 2000
"""Tokens. Providers cache little of a prompt this small, so up to here kept words take only what recall leaves."""
_TINY_ROOM = 1000
"""Tokens. Up to here kept words have no share of their own, which would leave recent turns folding all the time."""
_FEW_STATEMENTS = 900
"""Tokens that kept words may take of such a room."""
_KEPT_STEP = 32
"""Tokens. Their share is a multiple of this, so that it stays the same while the room wavers."""


@frozen
class Shares:
    summary: int
    recent: int
    recall: int
    kept: int = 0

    @property
    def total(self) -> int:
        return self.summary + self.recent + self.recall + self.kept

    @property
    def most_recent(self) -> int:
        """What recent turns may grow to while a summary is on its way, so that one fold does not break the cache twice.

        They borrow half of recall's share, or all of it in a room so small that it would otherwise not hold them.
        """
        return self.recent + (self.recall // 2 if self.kept else self.recall)

    @property
    def history(self) -> int:
        """The room that `plan_shares` divided into these."""
        return self.total + _SUMMARY_FRAME * bool(self.summary)


class Demand(NamedTuple):
    """The tokens that each part of the history could use in this turn."""

    protected: int
    """The newest exchanges; see `fold_point.protected_start`."""
    recent: int
    """All the turns since the last fold, those included."""
    summary: int
    kept: int
    recall: int
    referents: int
    """The part of recall's demand that is messages which the turn refers to."""


def plan_shares(strategy: Strategy, history: int) -> Shares:
    """The standing split, which the worker sizes and times summaries by.

    The summary's share is the length of its text. Room for its frame is set aside beside the shares.
    """
    summary = recall = kept = 0
    if strategy == "summary":
        summary = history // 4
    elif strategy == "memory":
        summary = max(history // 16, min(history // 6, _SHORT_SUMMARY))
        recall = min(history // 3, _RECALL_TOKENS + history // 16)
        kept = min(kept_room(history), max(_steady_kept(history), min(history // 4, (history - _TINY_ROOM) // 2)))
    frame = _SUMMARY_FRAME if summary else 0
    return Shares(summary, max(history - summary - frame - recall - kept, 0), recall, kept)


def kept_room(history: int) -> int:
    """The most that kept words may take. Under a small budget that includes what recall leaves of its share."""
    return max(_steady_kept(history), min(history // 2, _FEW_STATEMENTS)) // _KEPT_STEP * _KEPT_STEP


def allot(shares: Shares, history: int, demand: Demand) -> Shares:
    """This turn's caps, which add up to `history`. `shares` are the standing ones.

    Room goes in this order: the protected exchanges, which keep half of it even if they are too large; a summary of the
    size that was asked for; what the turn refers to; kept words; other recalled passages; the other recent turns. An
    ordinary turn recalls no more than its standing share, and so displaces nothing.
    """
    protected = demand.protected if demand.protected <= history else history // 2
    asked_for = max(shares.summary, _SHORTEST_SUMMARY)
    summary = min(demand.summary, history - protected)
    if demand.summary > asked_for + asked_for // 8 + _SUMMARY_FRAME:  # The share wavers with the reserve and tools.
        summary = min(summary, max(2 * shares.summary, history - demand.recent - demand.kept))
    spare = history - protected - summary
    first = min(demand.recall, max(demand.referents, shares.recall // 2), spare)
    unclaimed = (
        spare
        - demand.recall
        - max(min(demand.recent, shares.recent if shares.kept else shares.most_recent) - protected, 0)
    )
    kept = min(demand.kept, spare - first, max(_steady_kept(shares.history), unclaimed))
    recall = min(demand.recall, spare - kept)
    return Shares(summary, history - summary - kept - recall, recall, kept)


def _steady_kept(history: int) -> int:
    """The room that kept words hold against recall. It grows more slowly than the whole, so recall never shrinks."""
    return max(min((history - _UNCACHED_ROOM) * 9 // 20, history * 2 // 5), 0)
