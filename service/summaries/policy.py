"""When a summary is due, and how far it should reach. No I/O."""

from collections.abc import Sequence

from service.context.budget import plan_budget
from service.context.fold_point import PROTECTED_EXCHANGES, protected_start
from service.context.shares import Shares, plan_shares
from service.conversation.messages import StoredMessage, makes_calls
from service.conversation.options import ContextOptions
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.providers.model import Model

FEWEST_FOLDED = 6
"""Messages. Under a tiny budget every turn passes the trigger, and this keeps summaries to one in three exchanges."""
FEWEST_FOLDED_WHEN_FULL = 4
_MESSAGES_PER_SUMMARY = 5
"""Turns that have outgrown their share are folded an exchange sooner, while summaries average no more than this."""
_FEW_EXCHANGES = 200
"""Tokens: a few short exchanges."""
_SYSTEM_SAMPLE_CHARS = 50_000
"""A longer system prompt is estimated from its start, since it is counted on the event loop."""
_LONG_LOOP_ROOMS = 2
"""A chapter may end inside a tool loop that is this many times the room for history. The record of folded steps holds
a shorter one well enough, and costs no model call."""
_LOOP_KEPT_PART = 8
"""Such a chapter leaves out only one part in this many of the room. So it covers steps that the prompt still holds,
and is taken up when they are folded, which breaks the provider's cache in any case."""


def standing_shares(settings: Settings, session: Session, options: ContextOptions, model: Model) -> Shares:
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
    system = settings.system_for(session.tenant, session.system) or ""
    system_tokens = model.counter.text(system[:_SYSTEM_SAMPLE_CHARS]) * max(1, len(system) / _SYSTEM_SAMPLE_CHARS)
    room = min(budget.history, budget.prompt - int(system_tokens))
    return plan_shares(options.strategy, max(0, room))


def is_due(settings: Settings, session: Session, recent_share: int, room: int = 0) -> bool:
    """Whether the whole history nearly fills its `room`, and the turns since the last fold nearly fill their share.

    The first summary is ready a little before the prompt needs it. A chat that never nears its budget pays for none.
    """
    unsummarised = session.history_tokens - session.summary_covered_tokens
    messages = session.last_seq - session.summary_through
    trigger = settings.summary_trigger
    if session.history_tokens <= trigger * room or unsummarised <= trigger * recent_share or not messages:
        return False
    protected = 2 * PROTECTED_EXCHANGES
    staying = protected if protected * unsummarised // messages <= room // 2 and messages > protected else 2
    if not session.summary_version:
        return messages > staying
    is_full = unsummarised > recent_share and (session.summary_version + 1) * _MESSAGES_PER_SUMMARY <= session.last_seq
    return messages >= staying + (FEWEST_FOLDED_WHEN_FULL if is_full else FEWEST_FOLDED)


def can_wait(session: Session, newest: StoredMessage, room: int) -> bool:
    """Whether a tool loop is under way, and what is not summarised could still be a short loop and the turns before."""
    return newest.is_step and session.history_tokens - session.summary_covered_tokens <= (_LONG_LOOP_ROOMS + 1) * room


def room_of(shares: Shares) -> int:
    """The budget for history that these shares divide. With no share for recent turns, all is to be folded now."""
    return shares.history if shares.recent else 0


def tokens_to_keep(settings: Settings, session: Session, recent_share: int) -> int:
    """The tokens that a fold leaves verbatim: a quarter of the trigger, or up to half to hold a few short exchanges.

    Folding well below the trigger means fewer calls, and fewer breaks in the provider's prefix cache.
    """
    trigger = settings.summary_trigger * recent_share
    unsummarised = session.history_tokens - session.summary_covered_tokens
    return int(min((1 - settings.summary_fold) * unsummarised, max(trigger / 4, min(trigger / 2, _FEW_EXCHANGES))))


def first_kept(newest_first: Sequence[StoredMessage], keep: int, room: int) -> int | None:
    """The seq that starts the newest whole exchanges within `keep` tokens, or the protected ones if they are more."""
    start, tokens = None, 0
    for message in newest_first:
        tokens += message.tokens
        if start is not None and tokens > keep:
            break
        if message.role == "user":
            start = message.seq
    messages = list(reversed(newest_first))
    return start and min(start, messages[protected_start(messages, room // 2)].seq)


def first_kept_step(newest_first: Sequence[StoredMessage], room: int) -> int | None:
    """The seq that starts the steps which stay, if the last exchange is a long tool loop."""
    start, tokens = None, 0
    for message in newest_first:
        if message.role == "user" or not room:
            break
        if tokens > _LONG_LOOP_ROOMS * room and makes_calls(message.body):
            return start
        tokens += message.tokens
        if message.role == "assistant" and (start is None or tokens <= room // _LOOP_KEPT_PART):
            start = message.seq
    return None
