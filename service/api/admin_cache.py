"""The response cache: list its entries, purge them, and mark them wrong."""

from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any

from fastapi import Depends, Query
from pydantic import BaseModel, Field
from sqlalchemy import Row

from service.api.json_response import Json
from service.api.routing import ApiRequest, NewestFirst, Page, make_router, page_of
from service.api.shapes import Deleted
from service.cache.entries import EntryFilter
from service.cache.keys import Scope
from service.conversation.messages import text_of
from service.conversation.shapes import Name, Tenant

router = make_router("Admin: cache", "/admin/cache")


class EntryOut(BaseModel):
    id: str
    tenant: str
    session_id: str = Field(description="The session that asked. Any erase in it removes the entry.")
    user: str | None = Field(description="That session's.")
    scope: Scope
    model: str
    question: str
    answer: str
    semantic: bool = Field(description="Whether a question in other words can find it.")
    hits: int
    wrong: bool
    created_at: datetime
    expires_at: datetime = Field(description="Of no effect once it is marked wrong.")


class AuditsOut(BaseModel):
    agreed: int
    disagreed: int
    undecided: int
    error_rate: float | None = Field(description="`disagreed` among those that were decided.")
    tightening: float | None = Field(description="From 0 to 1: how much stricter the rule is for `tenant`, if given.")


class EntriesOut(Page[EntryOut]):
    entries: int = Field(description="All that match the filters, whatever the page.")
    hits: int
    audits: AuditsOut = Field(description="Semantic hits that were asked again in the last seven days.")


class PurgedOut(BaseModel):
    purged: int


async def _filter(
    tenant: Tenant | None = None,
    session: Name | None = None,
    model: Name | None = None,
    wrong: bool | None = None,
    user: Name | None = None,
    q: Annotated[Name | None, Query(description="Part of the question or the answer.")] = None,
) -> EntryFilter:
    return EntryFilter(tenant, session, model, wrong, user, q)


Filter = Annotated[EntryFilter, Depends(_filter)]


def _view(entry: Row[Any]) -> dict[str, Any]:
    view = entry._asdict()
    view["answer"] = text_of(view.pop("message"))
    return view


@router.get("", response_model=EntriesOut)
async def list_entries(request: ApiRequest, paging: NewestFirst, where: Filter) -> Json:
    cache, target = request.services.cache, request.services.settings.cache_error_target
    rows, totals = await cache.entries.page(paging, where), await cache.entries.totals(where)
    tally = await cache.error_rates.tally(where.tenant)
    tightening = tally.tightening(target) if where.tenant else None
    audits = asdict(tally) | {"error_rate": tally.error_rate, "tightening": tightening}
    return page_of([_view(row) for row in rows], paging, entries=totals.entries, hits=int(totals.hits), audits=audits)


@router.delete("", response_model=PurgedOut)
async def purge_entries(request: ApiRequest, where: Filter) -> Json:
    """Without a filter, every entry of every tenant."""
    return Json({"purged": await request.services.cache.entries.purge(where)})


@router.get("/{entry_id}", response_model=EntryOut)
async def get_entry(request: ApiRequest, entry_id: Name) -> Json:
    return Json(_view(await request.services.cache.entries.show(entry_id)))


@router.delete("/{entry_id}", response_model=Deleted)
async def delete_entry(request: ApiRequest, entry_id: Name) -> Json:
    entries = request.services.cache.entries
    await entries.show(entry_id)
    await entries.remove(entry_id)
    return Json({"id": entry_id, "deleted": True})


@router.post("/{entry_id}/wrong", response_model=EntryOut)
async def mark_entry_wrong(request: ApiRequest, entry_id: Name) -> Json:
    """Its words are never served for this question again, nor a like answer for a near one, until it is deleted."""
    entries = request.services.cache.entries
    await entries.mark_wrong(entry_id)
    return Json(_view(await entries.show(entry_id)))
