"""The usage ledger: every upstream call, and what was saved, by tenant, session, day, model and key."""

from typing import Literal

from sqlalchemy import UpdateBase, func

from service.conversation.frozen import frozen
from service.conversation.replies import Usage
from service.conversation.sessions import Caller, Session, now
from service.providers.models import Models
from service.storage.database import Database
from service.storage.schema import USAGE_COSTS, USAGE_COUNTS, usage
from service.storage.writes import Binder, Write

CallKind = Literal["chat", "summary", "profile", "embedding", "verifier"]

CALLERS_EMBEDDINGS = "embeddings:"
"""With the tenant, this stands for the session of a call to /v1/embeddings. It is not Longtalk's own."""

ASSUMPTIONS = (
    "The baseline resends the whole history on every turn, even past the model's window, and gets the same replies.",
    "In `cost`, all resent history hits the provider's prefix cache, however short or old, at the model's price for "
    "cached input. That is the baseline's best case.",
    "In `cost_without_prefix_cache`, the history that Longtalk left out is charged at today's full input price.",
    "An early stop is credited with an estimate: as many output tokens again as had been written, and at most 100.",
)

_AMOUNTS = USAGE_COUNTS + USAGE_COSTS
_NOTHING: dict[str, float] = dict.fromkeys(_AMOUNTS, 0)


@frozen
class Savings:
    trimmed_tokens: int = 0
    """How much longer the prompt would have been with the whole history."""
    cache_hit: bool = False
    """The usage is that of the call which the cache made needless."""
    stopped_tokens: int | None = None
    """The output that an early stop is thought to have saved."""
    new_tokens: int = 0
    background_tokens: int = 0
    """The parts of the prompt that no earlier one held, and so no prefix cache."""


_NO_SAVINGS = Savings()


def _with_history_cached(used: Usage, more: int, session: Session, saved: Savings) -> Usage:
    """A call that was never made, with `more` prompt tokens, and as cheap as the prefix cache could have made it.

    What the real call read from the cache stands for the system prompt and tools. A stateless call's history is in no
    session, but it is at least what was left out. A provider that charges for writing to its cache does so once for
    each message and each reply.
    """
    prompt = max(0, used.prompt_tokens + more)
    repeated = max(prompt - saved.new_tokens - saved.background_tokens, 0)
    cached = min(repeated, used.cached_tokens + max(session.history_tokens, more))
    if not used.cache_write_tokens:
        return Usage(prompt, used.completion_tokens, cached)
    reply = min(cached, max(used.completion_tokens - used.reasoning_tokens, 0))
    written = min(prompt - cached, saved.new_tokens) + reply
    return Usage(prompt, used.completion_tokens, cached - reply, cache_write_tokens=written)


def _spent(used: Usage, cost: float | None) -> dict[str, float]:
    return {
        "calls": 1,
        "estimated_calls": int(used.estimated),
        "unpriced_calls": int(cost is None),
        "input_tokens": used.prompt_tokens,
        "cached_tokens": used.cached_tokens,
        "cache_write_tokens": used.cache_write_tokens,
        "output_tokens": used.completion_tokens,
        "cost": cost or 0,
    }


def _add_usage(bind: Binder) -> UpdateBase:
    row = bind.insert(usage, *usage.c.keys())
    totals = {name: usage.c[name] + row.excluded[name] for name in _AMOUNTS}
    user = {"user": func.coalesce(row.excluded.user, usage.c.user)}
    return row.on_conflict_do_update(index_elements=list(usage.primary_key), set_=totals | user)


class Ledger:
    def __init__(self, database: Database, models: Models) -> None:
        self._database = database
        self._models = models

    def entry(
        self, session: Session, kind: CallKind, model: str, used: Usage, key_id: str = "", saved: Savings | None = None
    ) -> Write:
        """To commit together with the work that the call paid for."""
        saved = saved or _NO_SAVINGS
        price, amounts = self._models.price, _NOTHING.copy()
        if saved.cache_hit:
            used = _with_history_cached(used, 0, session, saved)
        cost = price(model, used)
        if saved.cache_hit:
            tokens = used.prompt_tokens + used.completion_tokens
            amounts.update(cache_hits=1, cache_saved_tokens=tokens, cache_saved_cost=cost or 0)
        else:
            amounts.update(_spent(used, cost))
        if saved.trimmed_tokens:
            whole = price(model, _with_history_cached(used, saved.trimmed_tokens, session, saved))
            amounts.update(context_saved_tokens=saved.trimmed_tokens, context_saved_cost=(whole or 0) - (cost or 0))
        if saved.stopped_tokens is not None:
            unspent = price(model, Usage(completion_tokens=saved.stopped_tokens)) or 0
            amounts.update(early_stops=1, early_stop_saved_tokens=saved.stopped_tokens, early_stop_saved_cost=unspent)
        place = {"tenant": session.tenant, "session_id": session.id, "user": session.user, "day": now().date()}
        return Write(_add_usage, {**place, "model": model, "kind": kind, "key_id": key_id, **amounts})

    async def record(self, session: Session, kind: CallKind, model: str, used: Usage, key_id: str = "") -> None:
        await self._database.write(self.entry(session, kind, model, used, key_id))

    async def record_embeddings(self, caller: Caller, model: str, used: Usage) -> None:
        """Embeddings that a caller asked for, outside any session."""
        place = {
            "tenant": caller.tenant,
            "session_id": CALLERS_EMBEDDINGS + caller.tenant,
            "user": None,
            "day": now().date(),
        }
        amounts = _NOTHING | _spent(used, self._models.price(model, used))
        row = {**place, "model": model, "kind": "embedding", "key_id": caller.key_id, **amounts}
        await self._database.write(Write(_add_usage, row))
