"""When a summary is due, and how far it should reach. No I/O."""

from collections.abc import Sequence

from service.context.budget import plan_budget
from service.context.shares import Shares, plan_shares
from service.conversation.messages import StoredMessage
from service.conversation.options import ContextOptions
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.providers.model import Model

# Under a tiny budget every turn passes the trigger. These keep summaries to one in three exchanges.
FEWEST_FOR_FIRST = 3
FEWEST_FOR_NEXT = 8
# History that has outgrown its share is folded an exchange sooner, while summaries average two in five exchanges.
FEWEST_WHEN_FULL = 6
_MESSAGES_PER_SUMMARY = 5

_FEW_EXCHANGES = 200


def standing_shares(session: Session, options: ContextOptions, model: Model) -> Shares:
    """The shares that the session's next turn can be expected to have, for work that no turn caused."""
    profile = model.profile
    budget = plan_budget(
        options,
        window=model.window,
        max_input=profile.max_input_tokens,
        max_output=profile.max_output_tokens,
        output_cap=None,
        recent=(),
        new=(),
    )
    room = min(budget.history, budget.prompt - model.counter.text(session.system or ""))
    return plan_shares(options.strategy, max(0, room))


def is_due(settings: Settings, session: Session, recent_share: int) -> bool:
    unsummarised = session.history_tokens - session.summary_covered_tokens
    if not session.summary_version:
        fewest = FEWEST_FOR_FIRST
    elif unsummarised > recent_share and (session.summary_version + 1) * _MESSAGES_PER_SUMMARY <= session.last_seq:
        fewest = FEWEST_WHEN_FULL
    else:
        fewest = FEWEST_FOR_NEXT
    return (
        session.last_seq - session.summary_through >= fewest and unsummarised > settings.summary_trigger * recent_share
    )


def tokens_to_keep(settings: Settings, session: Session, recent_share: int) -> int:
    """Folding well below the trigger means fewer calls, and fewer breaks in the provider's prefix cache.

    A quarter of the trigger stays verbatim, or up to half where a quarter would not hold a few short exchanges.
    """
    trigger = settings.summary_trigger * recent_share
    unsummarised = session.history_tokens - session.summary_covered_tokens
    return int(min((1 - settings.summary_fold) * unsummarised, max(trigger / 4, min(trigger / 2, _FEW_EXCHANGES))))


def first_kept(newest_first: Sequence[StoredMessage], keep: int) -> int | None:
    """The seq that starts the newest whole blocks within `keep` tokens. The last block is kept whatever its size."""
    start, tokens = None, 0
    for message in newest_first:
        tokens += message.tokens
        if start is not None and tokens > keep:
            break
        if message.role == "user":
            start = message.seq
    return start
