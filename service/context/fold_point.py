"""Whether a history has outgrown its budget, and where the recent turns then start."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from service.context.budget import Budget
from service.context.clipping import tokens_of
from service.context.shares import Shares
from service.context.window import EXCHANGE_ROLES, index_from, last_index_of, roundest
from service.conversation.messages import RESULT_ROLES, StoredMessage
from service.conversation.sessions import Pin

PROTECTED_EXCHANGES = 4
"""The newest exchanges, which nothing displaces if they fit half the budget."""
_SURELY_FITS = 0.85
"""Of the room. The rest is for what a chat template may add, and for words from the user's other sessions."""
_OLD_RESULT_TOKENS = 256
"""The most that an old tool result keeps when room is short."""


class HistoryBudget(NamedTuple):
    room: int
    """Tokens for history beside a turn of no size, which is the same from turn to turn."""
    holds_all: bool
    """Whether the whole history is sure to fit beside this turn. If it is not sure, the builder decides."""
    holds_unsummarised: bool = False
    """Whether all that the summary does not cover stays, because the client has just sent it."""


def history_budget(
    budget: Budget,
    fixed: int,
    pinned: Sequence[tuple[Pin, StoredMessage]],
    history_tokens: int,
    new: Sequence[StoredMessage],
    background: str | None,
) -> HistoryBudget:
    """`fixed` is the tokens of the system prompt and tools."""
    room = min(budget.history, budget.prompt - fixed)
    turn = tokens_of(new) + len(background or "")
    holds_all = history_tokens <= _SURELY_FITS * min(budget.history, budget.prompt - fixed - turn)
    return HistoryBudget(max(room - sum([each.tokens for pin, each in pinned if pin.reason == "manual"]), 0), holds_all)


def protected_start(messages: list[StoredMessage], half_budget: int) -> int:
    """The index where the last four exchanges start, or the last one if four are more than half the budget."""
    last = start = last_index_of(messages, len(messages) - 1, EXCHANGE_ROLES)
    for _ in range(PROTECTED_EXCHANGES - 1):
        start = last_index_of(messages, start - 1, EXCHANGE_ROLES)
    return start if tokens_of(messages[start:]) <= half_budget else last


def fold_point(messages: list[StoredMessage], summary_through: int, shares: Shares, room: int) -> int:
    """The last seq before the recent turns under `memory`: the summary's watermark, unless the summary lags far."""
    if not messages:
        return summary_through
    after = index_from(messages, summary_through + 1)
    start = after + steady_start(messages[after:], shares.most_recent, EXCHANGE_ROLES)
    protected = protected_start(messages, room // 2)
    return summary_through if start == after <= protected and after else messages[min(start, protected)].seq - 1


def steady_start(messages: list[StoredMessage], room: int, openers: Collection[str]) -> int:
    """An index from which the messages fit `room` and fill half of it. It moves seldom as they grow; 0 if all fit."""
    if tokens_of(messages) <= room:
        return 0
    latest, tokens = len(messages) - 1, 0
    for index in range(latest, -1, -1):
        message = messages[index]
        if tokens <= room // 2:
            latest = min(index + 1, latest)
        tokens += min(message.tokens, _OLD_RESULT_TOKENS) if message.role in RESULT_ROLES else message.tokens
        if tokens > room:
            earliest = min(index + 1, latest)
            start = index_from(messages, roundest(messages[earliest].seq, messages[latest].seq))
            return next((at for at in range(start, len(messages)) if messages[at].role in openers), len(messages) - 1)
    return 0
