"""The usage report: what was spent, what resending everything would have cost, and the difference by cause.

For any set of rows, baseline - spent = net saving = the sum of the causes. So a saving can be negative, and none is
counted twice.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date
from typing import Any, Literal

from sqlalchemy import ColumnElement, Select, func, literal_column, select, tuple_

from service.conversation.errors import InvalidRequest
from service.conversation.frozen import frozen
from service.conversation.replies import Usage
from service.providers.models import Models
from service.storage.database import AnyRow, Database
from service.storage.paging import Paging
from service.storage.schema import SPENT_COUNTS, USAGE_COSTS, USAGE_COUNTS, usage
from service.usage.ledger import CALLERS_EMBEDDINGS, CallKind

Grouping = Literal["day", "model", "tenant", "session", "user", "kind"]
Sorting = Literal["id", "tokens"]
Statement = dict[str, Any]

_CAUSES = ("context", "cache", "early_stop", "embedding")
_CHARGED_TO = {"summary": "context", "profile": "context", "verifier": "cache", "embedding": "embedding"}
"""The cause that pays for each of Longtalk's own calls. Embeddings serve recall and the cache alike."""

_GROUPS = (
    usage.c.model,
    usage.c.kind,
    usage.c.session_id.like(literal_column(f"'{CALLERS_EMBEDDINGS}%'")).label("is_callers"),
)
_SUMS = [func.sum(usage.c[name]).label(name) for name in USAGE_COUNTS + USAGE_COSTS]
_TOKENS = func.sum(usage.c.input_tokens + usage.c.output_tokens)


@frozen
class UsageFilter:
    tenant: str | None = None
    session: str | None = None
    model: str | None = None
    kind: CallKind | None = None
    since: date | None = None
    until: date | None = None
    user: str | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        exact = {
            "tenant": self.tenant,
            "session_id": self.session,
            "user": self.user,
            "model": self.model,
            "kind": self.kind,
        }
        conditions = [usage.c[name] == value for name, value in exact.items() if value]
        if self.since:
            conditions.append(usage.c.day >= self.since)
        if self.until:
            conditions.append(usage.c.day <= self.until)
        return conditions


@frozen
class UsageReport:
    database: Database
    models: Models

    async def totals(self, where: UsageFilter) -> Statement:
        return self._statement(await self.database.execute(_sums(where)))

    async def page(self, where: UsageFilter, grouping: Grouping, sorting: Sorting, paging: Paging) -> list[Statement]:
        """The rows of one page of ids, and of one id more if more follow. A user's name has a row for each tenant."""
        key = usage.c["session_id" if grouping == "session" else grouping]
        cursor = _day(paging.after) if grouping == "day" and paging.after else paging.after
        groups = select(key).where(key.is_not(None), *where.conditions()).group_by(key)
        groups = paging.apply(groups, key, cursor) if sorting == "id" else _by_tokens(groups, key, cursor, paging)
        ids = [row[0] for row in await self.database.execute(groups)]
        sums = _sums(where).add_columns(key.label("id")).where(key.in_(ids)).group_by(key)
        if grouping == "user":
            sums = sums.add_columns(usage.c.tenant).group_by(usage.c.tenant).order_by(usage.c.tenant)
        parts: dict[Any, defaultdict[str | None, list[AnyRow]]] = {each: defaultdict(list) for each in ids}
        for row in await self.database.execute(sums):
            parts[row.id][row._mapping.get("tenant")].append(row)
        return [
            {"id": str(each), **({"tenant": tenant} if tenant else {}), **self._statement(rows)}
            for each in ids
            for tenant, rows in parts[each].items()
        ]

    def _statement(self, rows: Iterable[AnyRow]) -> Statement:
        """From sums by model and kind."""
        counts: Counter[str] = Counter()
        costs: defaultdict[str, float] = defaultdict(float)
        for row in rows:
            counts.update({name: int(row._mapping[name]) for name in USAGE_COUNTS})
            for name in USAGE_COSTS:
                costs[name] += row._mapping[name]
            if (cause := _CHARGED_TO.get(row.kind)) and not row.is_callers:
                counts[f"{cause}_own_tokens"] += int(row.input_tokens + row.output_tokens)
                costs[f"{cause}_own_cost"] += row.cost
            if row.context_saved_tokens:
                full_rate = self.models.price(row.model, Usage(prompt_tokens=1)) or 0
                costs["prefix_discount"] += int(row.context_saved_tokens) * full_rate - row.context_saved_cost

        causes = {
            cause: {
                "tokens": counts[f"{cause}_saved_tokens"] - counts[f"{cause}_own_tokens"],
                "cost": _dollars(costs[f"{cause}_saved_cost"] - costs[f"{cause}_own_cost"]),
                "own_tokens": counts[f"{cause}_own_tokens"],
                "own_cost": _dollars(costs[f"{cause}_own_cost"]),
            }
            for cause in _CAUSES
        }
        tokens = counts["input_tokens"] + counts["output_tokens"]
        saved_tokens = sum(each["tokens"] for each in causes.values())
        saved_cost = sum(each["cost"] for each in causes.values())

        def priced(tokens: float, cost: float) -> Statement:
            uncached = cost + costs["prefix_discount"]
            return {"tokens": tokens, "cost": _dollars(cost), "cost_without_prefix_cache": _dollars(uncached)}

        return {
            "spent": {name: counts[name] for name in SPENT_COUNTS}
            | {"tokens": tokens, "cost": _dollars(costs["cost"])},
            "baseline": priced(tokens + saved_tokens, costs["cost"] + saved_cost),
            "saved": priced(saved_tokens, saved_cost) | causes,
            "cache_hits": counts["cache_hits"],
            "early_stops": counts["early_stops"],
        }


def _sums(where: UsageFilter) -> Select[*tuple[Any, ...]]:
    return select(*_GROUPS, *_SUMS).where(*where.conditions()).group_by(*_GROUPS)


def _by_tokens(groups: Select[Any], key: ColumnElement[Any], cursor: Any, paging: Paging) -> Select[Any]:
    rising = paging.order == "asc"
    if cursor is not None:
        its_tokens = groups.with_only_columns(_TOKENS).where(key == cursor).correlate(None).scalar_subquery()
        place, last = tuple_(_TOKENS, key), tuple_(its_tokens, cursor)
        groups = groups.having(place > last if rising else place < last)
    return groups.order_by(*(each if rising else each.desc() for each in (_TOKENS, key))).limit(paging.limit + 1)


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise InvalidRequest("`after` must be the `last_id` of a page of this list.", param="after") from None


def _dollars(amount: float) -> float:
    """Without the noise of summed floats, or a negative zero."""
    return round(amount, 12) + 0.0
