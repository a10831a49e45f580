"""Which failures of a provider are tried again, and after how long."""

import random

from service.conversation.errors import UpstreamFailed
from service.providers.refusals import Refusal
from service.providers.upstream import BrokenOff, Unreachable

_FIRST_WAIT_SECONDS = 0.5
"""Before the first retry, at most. It doubles with each, and is spread so that callers do not return together."""
_LONGEST_WAIT_SECONDS = 8
"""A provider that asks for a longer wait is not waited for: a user is watching, and a fallback may be ready."""


def seconds_before_retry(error: Refusal | UpstreamFailed, retried: int, allowed: int) -> float | None:
    """None for no retry. A timeout gets none, since it has kept the user long enough."""
    is_passing = error.is_passing if isinstance(error, Refusal) else isinstance(error, Unreachable | BrokenOff)
    if not is_passing or retried >= allowed:
        return None
    if isinstance(error, Refusal) and (asked := error.retry_after) is not None:
        return asked if asked <= _LONGEST_WAIT_SECONDS else None
    return min(_FIRST_WAIT_SECONDS * 2.0**retried, _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1)
