"""What was spent, what resending the whole history would have cost, and the net saving by cause."""

from datetime import date
from typing import Annotated, Literal

from fastapi import Depends, Query
from pydantic import BaseModel, Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, Page, make_router, page_of, paged
from service.conversation.errors import InvalidRequest
from service.conversation.shapes import Name, Tenant
from service.storage.paging import Paging
from service.usage.ledger import ASSUMPTIONS, CallKind
from service.usage.report import Grouping, Sorting, UsageFilter, UsageReport

router = make_router("Admin: usage", "/admin")


class SpentOut(BaseModel):
    calls: int = Field(description="Upstream calls, Longtalk's own among them.")
    estimated_calls: int = Field(description="Calls whose tokens Longtalk counted, because the provider gave none.")
    unpriced_calls: int = Field(description="Calls to a model with no known price. They add nothing to any cost.")
    input_tokens: int
    cached_tokens: int = Field(description="The part of `input_tokens` that the provider read from its prefix cache.")
    cache_write_tokens: int = Field(description="The part of `input_tokens` that it wrote there, at a higher price.")
    output_tokens: int
    tokens: int
    cost: float


class AmountOut(BaseModel):
    tokens: int
    cost: float = Field(description="Where resent history always hits the provider's prefix cache.")
    cost_without_prefix_cache: float = Field(description="Where the history left out costs today's full input price.")


class CauseOut(BaseModel):
    tokens: int = Field(description="Net of `own_tokens`. It can be negative.")
    cost: float = Field(description="Net of `own_cost`. It can be negative.")
    own_tokens: int = Field(description="Spent on Longtalk's own calls for this cause.")
    own_cost: float


class SavedOut(AmountOut):
    context: CauseOut = Field(description="Shorter prompts, less summaries.")
    cache: CauseOut = Field(description="Calls that the response cache made needless, less verifier calls and audits.")
    early_stop: CauseOut = Field(description="Output that was not written. Always an estimate.")
    embedding: CauseOut = Field(description="Never above zero: the embeddings that recall and the cache both use.")


class StatementOut(BaseModel):
    spent: SpentOut
    baseline: AmountOut = Field(description="Resending the whole history on every turn, with no saver.")
    saved: SavedOut = Field(description="`baseline` less `spent`, and also the sum of its causes.")
    cache_hits: int
    early_stops: int


class UsageRowOut(StatementOut):
    id: str = Field(description="The day, model, tenant, session, user or kind.")
    tenant: str | None = Field(None, description="In a user's row: whose user it is.")


class UsageOut(Page[UsageRowOut]):
    group_by: Grouping
    currency: Literal["USD"]
    totals: StatementOut = Field(description="All that matches the filters, whatever the page.")
    assumptions: list[str] = Field(description="What the baseline takes for granted.")


async def _filter(
    tenant: Tenant | None = None,
    session: Name | None = None,
    user: Name | None = None,
    model: Name | None = None,
    kind: CallKind | None = None,
    since: Annotated[date | None, Query(description="The first day, in UTC.")] = None,
    until: Annotated[date | None, Query(description="The last day, in UTC.")] = None,
) -> UsageFilter:
    if since and until and since > until:
        raise InvalidRequest("`since` is later than `until`.", param="since")
    return UsageFilter(tenant, session, model, kind, since, until, user)


@router.get("/usage", response_model=UsageOut)
async def show_usage(
    request: ApiRequest,
    paging: Annotated[Paging, paged("desc", 100)],
    where: Annotated[UsageFilter, Depends(_filter)],
    group_by: Grouping = "day",
    sort: Annotated[Sorting, Query(description="Order the rows by `id`, or by the tokens spent.")] = "id",
) -> Json:
    """Usage holds no text, and outlives its sessions. What has no user, or an erased one, is in no user's row."""
    report = UsageReport(request.services.database, request.services.models)
    rows, totals = await report.page(where, group_by, sort, paging), await report.totals(where)
    # The cursor is an id, so the rows that share one stay on one page.
    ids = set(list(dict.fromkeys(row["id"] for row in rows))[: paging.limit])
    whole = Paging(sum(row["id"] in ids for row in rows))
    return page_of(rows, whole, group_by=group_by, currency="USD", totals=totals, assumptions=ASSUMPTIONS)
