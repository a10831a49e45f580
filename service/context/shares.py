"""How the room for history is shared among the summary, recalled passages and recent turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from service.context.recalled import rough_tokens
from service.conversation.messages import Passage
from service.conversation.options import Strategy

URGENT = 0.5
"""A best passage with this score says that the turn asks about the past."""

_SHORT_SUMMARY = 120
_SOME_RECALL = 600


@dataclass(frozen=True, slots=True)
class Shares:
    summary: int
    recent: int
    recall: int


def plan_shares(strategy: Strategy, history: int) -> Shares:
    """The standing split, which the worker sizes and times summaries by."""
    summary = recall = 0
    if strategy == "summary":
        summary = history // 4
    elif strategy == "memory":
        summary = max(history // 10, min(history // 6, _SHORT_SUMMARY))
        recall = max(history * 3 // 20, min(history // 3, _SOME_RECALL))
    return Shares(summary, history - summary - recall, recall)


def allot(
    shares: Shares,
    history: int,
    *,
    passages: Sequence[Passage],
    summary_tokens: int,
    last_exchange_tokens: int,
    unsummarised_tokens: int,
) -> Shares:
    """This turn's caps, which add up to `history`. The last exchange stays if it fits.

    Recall takes what the others leave. Only a turn that asks about the past takes more: first from the older of the
    recent turns, and then up to half of the summary.
    """
    spare = history - (last_exchange_tokens if last_exchange_tokens <= history else 0)
    summary = min(summary_tokens, spare, max(2 * shares.summary, history - unsummarised_tokens))
    wanted = rough_tokens(passages)
    if passages and passages[0].score >= URGENT:
        summary = min(summary, max(spare - wanted, summary // 2, min(shares.summary, _SHORT_SUMMARY)))
    else:
        # While the summary lags, the recent turns could fill any room; recall then keeps its standing share.
        wanted = min(wanted, max(history - summary - unsummarised_tokens, shares.recall))
    recall = min(wanted, spare - summary)
    return Shares(summary, history - summary - recall, recall)
