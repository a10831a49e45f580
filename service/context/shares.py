"""How the room for history is shared among the summary, recalled passages and recent turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from service.context.recalled import rough_tokens
from service.conversation.messages import Passage
from service.conversation.options import Strategy

URGENT = 0.5
"""A best passage with this score says that the turn asks about the past."""

_SUMMARY_FRAME = 24
_SHORTEST_SUMMARY = 24
"""The summariser is never asked for less."""
_FEW_MESSAGES = 400
"""Unsummarised tokens that recall displaces only to reach its standing share."""
_SHORT_SUMMARY = 120
_SOME_RECALL = 600


@dataclass(frozen=True, slots=True)
class Shares:
    summary: int
    recent: int
    recall: int


def plan_shares(strategy: Strategy, history: int) -> Shares:
    """The standing split, which the worker sizes and times summaries by.

    The summary's share is the length of its text. Room for its frame is set aside beside the three shares.
    """
    summary = recall = 0
    if strategy == "summary":
        summary = history // 4
    elif strategy == "memory":
        summary = max(history // 10, min(history // 6, _SHORT_SUMMARY))
        recall = max(history * 3 // 20, min(history // 3, _SOME_RECALL))
    frame = _SUMMARY_FRAME if summary else 0
    return Shares(summary, max(history - summary - frame - recall, 0), recall)


def allot(
    shares: Shares,
    history: int,
    *,
    passages: Sequence[Passage],
    summary_tokens: int,
    last_exchange_tokens: int,
    unsummarised_tokens: int,
) -> Shares:
    """This turn's caps, which add up to `history`. `shares` are the standing ones.

    The last exchange stays if it fits; one that is too large keeps at least half the room. A summary of the size that
    was asked for comes next. Recall takes what the others leave. Only a turn that asks about the past takes more, from
    the oldest of the unsummarised turns.
    """
    asked_for = max(shares.summary, _SHORTEST_SUMMARY)
    # The standing share wavers a little with the reserve and the tools.
    is_in_share = summary_tokens <= asked_for + asked_for // 8 + _SUMMARY_FRAME
    spare = history - (last_exchange_tokens if last_exchange_tokens <= history else history // 2)
    summary = min(summary_tokens, spare)
    if not is_in_share:
        summary = min(summary, max(2 * shares.summary, history - unsummarised_tokens))
    room = history - summary
    recall = room - unsummarised_tokens
    standing = min(shares.recall, room // 2)
    if passages and passages[0].score >= URGENT:
        recall = max(recall, standing, room - _FEW_MESSAGES)
    elif recall < 0:  # While the summary lags, the recent turns could fill any room.
        recall = standing
    recall = min(
        recall, rough_tokens(passages), room - (last_exchange_tokens if last_exchange_tokens <= room else room // 2)
    )
    return Shares(summary, room - recall, recall)
