"""The retry policy: whether and when a job runs again after an error.

An attempt is wasted if it paid for something that it did not store, or failed in a way that waiting will not mend.
Wasted attempts are bounded. An outage costs nothing and ends by itself, so it is waited out however long it lasts.
"""

from service.conversation.errors import InvalidRequest, LongtalkError, QuotaExceeded, RateLimited
from service.jobs.store import Outcome, Run
from service.storage.writes import Stale
from service.usage.payer import Payer

LONGEST_BACKOFF_SECONDS = 300
"""Backoff doubles from one second up to this, which is how late a job can be once an outage has ended."""


def after_error(run: Run, error: Exception, payer: Payer, max_attempts: int) -> Outcome:
    failures, wasted = (0, 0) if payer.made_progress else (run.failures, run.wasted_attempts)
    is_lasting = isinstance(error, InvalidRequest | Stale) or not isinstance(error, LongtalkError)
    wasted += payer.has_unsaved_calls or is_lasting
    reason = error if isinstance(error, LongtalkError) else LongtalkError(type(error).__name__, code="internal_error")
    if wasted >= max_attempts:
        return Outcome(None, failures + 1, wasted, reason)
    if isinstance(error, QuotaExceeded):
        return Outcome(error.retry_after, failures, wasted, reason)
    if isinstance(error, Stale):  # Another writer came first, and the next attempt starts from its result.
        return Outcome(0, failures, wasted)
    asked = error.retry_after if isinstance(error, RateLimited) else 0
    return Outcome(min(max(2 ** min(failures, 16), asked), LONGEST_BACKOFF_SECONDS), failures + 1, wasted, reason)
