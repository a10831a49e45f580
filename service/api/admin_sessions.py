"""The operator's view of every tenant's sessions and summaries."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, NewestFirst, OldestFirst, Page, make_router, numeric_cursor, page_of
from service.api.sessions import SideBranches
from service.api.shapes import Seq, SessionOut, examples, show_session, show_sessions
from service.conversation.errors import Conflict
from service.conversation.sessions import Session, Summary, Surface, now
from service.conversation.shapes import ClosedShape, Name
from service.histories.side_branches import IS_SIDE_BRANCH
from service.inspection.room import check_correction
from service.jobs.store import enqueue
from service.services import Services
from service.storage.session_lists import SessionSort
from service.storage.summaries import Source
from service.summaries.transfer import ChapterRecord, chapter_record

router = make_router("Admin: sessions and summaries", "/admin")


class ChapterOut(ChapterRecord):
    tokens: int
    covered_tokens: int


class SummaryOut(BaseModel):
    id: str = Field(description="The session's.")
    text: str | None = Field(description="Its chapters, joined by blank lines. Null before the first summary.")
    chapters: list[ChapterOut]
    through_seq: int = Field(description="It covers every message up to this one.")
    version: int
    tokens: int
    covered_tokens: int
    pending: bool = Field(description="Summary, index or cache work is queued, running or being retried.")


class VersionOut(BaseModel):
    id: str
    version: int
    text: str
    chapters: list[ChapterOut]
    through_seq: int
    tokens: int
    covered_tokens: int
    source: Source
    created_at: datetime


class CorrectionIn(ClosedShape):
    model_config = examples({"text": "The customer wants order 48213 sent to Shanghai."})

    text: str = Field(min_length=1, max_length=100_000, pattern=r"\S")
    through_seq: Seq | None = Field(None, description="By default, as far as the current summary reaches.")
    version: Seq | None = Field(None, description="A 409 unless this is still the current version.")


def summary_fields(summary: Summary | None) -> dict[str, Any]:
    numbers = {name: getattr(summary, name, 0) for name in ("through_seq", "version", "tokens", "covered_tokens")}
    chapters = [
        chapter_record(each) | {"tokens": each.tokens, "covered_tokens": each.covered_tokens}
        for each in (summary.chapters if summary else ())
    ]
    return {"text": summary.text if summary else None, "chapters": chapters, **numbers}


async def _summary_view(services: Services, session_id: str) -> dict[str, Any]:
    # Asked first, so that `pending: false` never comes with a summary from before the last job.
    pending = await services.jobs.pending(session_id)
    session = await services.sessions.get(None, session_id)
    return {"id": session.id, **summary_fields(await services.summaries.fetch(session)), "pending": pending}


async def _any_session(request: ApiRequest, session_id: str) -> Session:
    return await request.services.sessions.get(None, session_id)


@router.get("/sessions", response_model=Page[SessionOut])
async def list_all_sessions(
    request: ApiRequest,
    paging: NewestFirst,
    q: Annotated[Name | None, Query(description="Part of an id, a title that was set, a user or the metadata.")] = None,
    tenant: Name | None = None,
    user: Name | None = None,
    model: Name | None = None,
    surface: Surface | None = None,
    side_branches: SideBranches = False,
    sort: SessionSort = "created_at",
) -> Json:
    services = request.services
    without = None if side_branches else IS_SIDE_BRANCH
    found = await services.sessions.page(
        tenant, paging, sort=sort, search=q, user=user, model=model, surface=surface, without=without
    )
    return page_of(await show_sessions(request, found), paging)


@router.get("/sessions/{session_id}", response_model=SessionOut)
async def read_any_session(request: ApiRequest, session_id: str) -> Json:
    return await show_session(request, await _any_session(request, session_id))


@router.get("/summaries", response_model=Page[SummaryOut])
async def list_summaries(request: ApiRequest, paging: NewestFirst, tenant: Name | None = None) -> Json:
    """The current summary of each session that has one."""
    rows = await request.services.summaries.page(tenant, paging)
    return page_of(
        [{"id": row.session_id, **summary_fields(each), "pending": row.pending} for row, each in rows], paging
    )


@router.get("/sessions/{session_id}/summary", response_model=SummaryOut)
async def read_summary(request: ApiRequest, session_id: str) -> Json:
    return Json(await _summary_view(request.services, session_id))


@router.get("/sessions/{session_id}/summaries", response_model=Page[VersionOut])
async def list_summary_versions(request: ApiRequest, session_id: str, paging: OldestFirst) -> Json:
    session = await _any_session(request, session_id)
    rows = await request.services.summaries.versions(session, paging, numeric_cursor(paging))
    views = [
        {"id": str(row.version), **summary_fields(summary), "source": row.source, "created_at": row.created_at}
        for row, summary in rows
    ]
    return page_of(views, paging)


@router.put("/sessions/{session_id}/summary", response_model=SummaryOut)
async def correct_summary(request: ApiRequest, session_id: str, body: CorrectionIn) -> Json:
    """Store your own text as the next version. Unchanged chapters stay. A text that prompts would cut is refused."""
    session = await _any_session(request, session_id)
    if body.version not in (None, session.summary_version):
        raise Conflict(f"The summary is now at version {session.summary_version}.", code="summary_changed")
    await check_correction(request.services, session, body.text)
    await request.services.summariser.correct(session, body.text, body.through_seq)
    return Json(await _summary_view(request.services, session_id))


@router.post("/sessions/{session_id}/summary/rebuild", status_code=202, response_model=SummaryOut)
async def rebuild_summary(request: ApiRequest, session_id: str) -> Json:
    """Summarise the history again from its first message. The old summary stands until the new one is whole.

    It replaces corrections that were made before it was asked for. A later correction ends it.
    """
    services = request.services
    await services.database.write(
        enqueue(await _any_session(request, session_id), "rebuild", {"asked_at": now().isoformat()})
    )
    view = await _summary_view(services, session_id)
    await services.jobs.restart(session_id=session_id, kind="rebuild")
    services.queue.notify()
    return Json(view, 202)
