"""Each tenant's error rate, as audits measured it, and how much stricter that makes its limits."""

from datetime import date, timedelta
from math import sqrt
from typing import Literal

from cachetools import TTLCache
from sqlalchemy import UpdateBase, delete, func, select

from service.cache.tables import VERDICTS, verdicts
from service.conversation.frozen import frozen
from service.conversation.sessions import now
from service.storage.database import Database
from service.storage.writes import Binder, Write

Verdict = Literal["agreed", "disagreed", "undecided"]

_WINDOW_DAYS = 7
_Z_95 = 1.96
_MIN_DISAGREEMENTS = 3
"""Fewer could be the judge's own mistakes."""
_STEP, _STRICTEST = 0.1, 0.8
"""Shares of the way to limits that nothing passes. Some hits remain, so that their audits can loosen them again."""


@frozen
class Tally:
    """Counts of audit verdicts."""

    agreed: int
    disagreed: int
    undecided: int

    @property
    def error_rate(self) -> float | None:
        judged = self.agreed + self.disagreed
        return self.disagreed / judged if judged else None

    def tightening(self, target: float) -> float:
        """A step for each multiple of `target` by which the error rate surely (by Wilson's bound) exceeds it."""
        if self.disagreed < _MIN_DISAGREEMENTS:
            return 0
        wrong, judged, z = self.disagreed, self.agreed + self.disagreed, _Z_95
        lower_bound = (wrong + z * z / 2 - z * sqrt(wrong * self.agreed / judged + z * z / 4)) / (judged + z * z)
        return min(_STRICTEST, max(0, _STEP * (lower_bound / target - 1)))


def _add_verdict(bind: Binder) -> UpdateBase:
    row = bind.insert(verdicts, *verdicts.c.keys())
    totals = {name: verdicts.c[name] + row.excluded[name] for name in VERDICTS}
    return row.on_conflict_do_update(index_elements=["tenant", "day"], set_=totals)


def count_verdict(tenant: str, verdict: Verdict) -> Write:
    return Write(
        _add_verdict, {"tenant": tenant, "day": now().date()} | {name: int(name == verdict) for name in VERDICTS}
    )


class ErrorRates:
    """The queries on `cache_verdicts`."""

    def __init__(self, database: Database, target: float) -> None:
        self._database = database
        self._target = target
        self._tightenings: TTLCache[str, float] = TTLCache(4096, ttl=5)

    async def tally(self, tenant: str | None) -> Tally:
        query = select(*(func.coalesce(func.sum(verdicts.c[name]), 0) for name in VERDICTS))
        query = query.where(verdicts.c.day >= _first_day(), *([verdicts.c.tenant == tenant] if tenant else []))
        return Tally(*map(int, (await self._database.execute(query))[0]))

    async def tightening(self, tenant: str) -> float:
        if (known := self._tightenings.get(tenant)) is None:
            known = self._tightenings[tenant] = (await self.tally(tenant)).tightening(self._target)
        return known

    async def expire(self) -> None:
        await self._database.execute(delete(verdicts).where(verdicts.c.day < _first_day()))


def _first_day() -> date:
    return now().date() - timedelta(days=_WINDOW_DAYS - 1)
