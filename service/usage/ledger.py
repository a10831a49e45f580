"""The books: every upstream call, and what was saved, by tenant, session, day, model and key."""

from dataclasses import dataclass, replace
from typing import Literal

from sqlalchemy import UpdateBase

from service.conversation.replies import Usage
from service.conversation.sessions import Session, now
from service.providers.models import Models
from service.storage.database import Database
from service.storage.schema import USAGE_COSTS, USAGE_COUNTS, usage
from service.storage.writes import Binder, Write

CallKind = Literal["chat", "summary", "embedding", "verifier"]

_AMOUNTS = USAGE_COUNTS + USAGE_COSTS
_NOTHING: dict[str, float] = dict.fromkeys(_AMOUNTS, 0)


@dataclass(frozen=True, slots=True)
class Savings:
    trimmed_tokens: int = 0
    """How much longer the prompt would have been with the whole history."""
    cache_hit: bool = False
    """The usage is that of the call which the cache made needless."""
    stopped_tokens: int | None = None
    """The output that an early stop is thought to have saved."""


def _adding(bind: Binder) -> UpdateBase:
    row = bind.insert(usage, *usage.c.keys())
    totals = {name: usage.c[name] + row.excluded[name] for name in _AMOUNTS}
    return row.on_conflict_do_update(index_elements=list(usage.primary_key), set_=totals)


class Ledger:
    def __init__(self, database: Database, models: Models) -> None:
        self._database = database
        self._models = models

    def entry(
        self, session: Session, kind: CallKind, model: str, used: Usage, key_id: str = "", saved: Savings | None = None
    ) -> Write:
        """To commit together with the work that the call paid for."""
        saved = saved or Savings()
        cost = self._models.price(model, used)
        amounts = dict(_NOTHING)
        if saved.cache_hit:
            tokens = used.prompt_tokens + used.completion_tokens
            amounts.update(cache_hits=1, cache_saved_tokens=tokens, cache_saved_cost=cost or 0)
        else:
            amounts.update(calls=1, estimated_calls=int(used.estimated), unpriced_calls=int(cost is None))
            amounts.update(input_tokens=used.prompt_tokens, cached_tokens=used.cached_tokens)
            amounts.update(output_tokens=used.completion_tokens, cost=cost or 0)
        if saved.trimmed_tokens:
            whole = replace(used, prompt_tokens=used.prompt_tokens + saved.trimmed_tokens)
            extra = (self._models.price(model, whole) or 0) - (cost or 0)
            amounts.update(context_saved_tokens=saved.trimmed_tokens, context_saved_cost=extra)
        if saved.stopped_tokens is not None:
            unspent = self._models.price(model, Usage(completion_tokens=saved.stopped_tokens)) or 0
            amounts.update(early_stops=1, early_stop_saved_tokens=saved.stopped_tokens, early_stop_saved_cost=unspent)
        place = {"tenant": session.tenant, "session_id": session.id, "day": now().date()}
        return Write(_adding, {**place, "model": model, "kind": kind, "key_id": key_id, **amounts})

    async def book(self, session: Session, kind: CallKind, model: str, used: Usage, key_id: str = "") -> None:
        await self._database.write(self.entry(session, kind, model, used, key_id))
