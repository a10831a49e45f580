"""How the room for history is shared among the summary, recalled passages and recent turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from service.conversation.messages import Passage
from service.conversation.options import Strategy


@dataclass(frozen=True, slots=True)
class Shares:
    summary: int
    recent: int
    recall: int


def plan_shares(strategy: Strategy, history: int) -> Shares:
    """The standing split, which the worker sizes and times summaries by."""
    summary = {"summary": history // 4, "memory": history // 8}.get(strategy, 0)
    recall = history // 4 if strategy == "memory" else 0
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
    """This turn's caps. They add up to `history`."""
    kept = last_exchange_tokens if last_exchange_tokens <= history else 0
    summary = summary_tokens if summary_tokens <= history - kept else 0
    recall = min(shares.recall, history - kept - summary) if passages else 0
    return Shares(summary, history - summary - recall, recall)
