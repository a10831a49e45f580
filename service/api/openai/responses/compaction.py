"""A summary on demand, for a client that asks to compact its history."""

from contextlib import suppress
from dataclasses import replace

from service.conversation.errors import InvalidRequest
from service.conversation.replies import Usage
from service.conversation.sessions import Session
from service.services import Services
from service.storage.writes import Stale
from service.summaries.policy import standing_shares

_ATTEMPTS = 5
"""Tries at the summary. Each one that is lost to the worker leaves less to do."""


async def compact(services: Services, before: Session) -> Usage:
    """Fold all but the last exchange. Gives the size of what was folded since `before`, and of the summary."""
    options = services.settings.options_for(before.tenant, before.options).context
    if not options.summarises:
        raise InvalidRequest("Compacting needs the `summary` or `memory` strategy.", param="longtalk.context.strategy")
    shares = replace(
        standing_shares(services.settings, before, options, await services.models.get(before.model)), recent=0
    )
    for _ in range(_ATTEMPTS):
        # The worker may be at the same task. Whoever is second goes on from the other's summary.
        with suppress(Stale):
            await services.summariser.summarise(await services.sessions.get(before.tenant, before.id), shares)
            break
    after = await services.sessions.get(before.tenant, before.id)
    folded = max(after.summary_covered_tokens - before.summary_covered_tokens, 0)
    summary = await services.summaries.current(after)
    return Usage(folded, summary.tokens if summary and folded else 0, estimated=True)
