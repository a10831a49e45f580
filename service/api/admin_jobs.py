"""Background jobs: the list, and starting the failed ones again."""

import time
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, OldestFirst, Page, make_router, page_of
from service.conversation.errors import NotFound
from service.conversation.shapes import Name
from service.jobs.store import Kind
from service.storage.database import AnyRow

router = make_router("Admin: jobs", "/admin/jobs")


class JobOut(BaseModel):
    id: str
    tenant: str
    session_id: str
    kind: Kind
    key_id: str = Field(description="The key whose quota pays for it. Empty if no request caused it.")
    state: Literal["queued", "running", "failed", "postponed", "gave_up"] = Field(
        description="A job that `failed`, or that its key's quota has `postponed`, is tried again at `due_at`. "
        "One that `gave_up` waits for a retry."
    )
    failures: int
    error: str | None
    error_code: str | None
    owed_at: datetime
    due_at: datetime | None


class JobsOut(Page[JobOut]):
    owed: int = Field(description="All jobs, whatever the page and the filters.")
    failed: int
    gave_up: int = Field(description="These are among the `failed`.")


class RetriedOut(BaseModel):
    retried: int


def _state(job: AnyRow) -> str:
    if job.gave_up_at:
        return "gave_up"
    if job.run_token and job.due_at > time.time():
        return "running"
    return "failed" if job.failures else "postponed" if job.error and job.due_at > time.time() else "queued"


def _view(job: AnyRow) -> dict[str, Any]:
    return {
        **{
            name: job._mapping[name]
            for name in ("id", "tenant", "session_id", "kind", "key_id", "failures", "error", "error_code")
        },
        "state": _state(job),
        "owed_at": datetime.fromtimestamp(job.owed_at, UTC),
        "due_at": None if job.gave_up_at else datetime.fromtimestamp(job.due_at, UTC),
    }


@router.get("", response_model=JobsOut)
async def list_jobs(
    request: ApiRequest, paging: OldestFirst, failed: bool = False, session: Name | None = None
) -> Json:
    """A job leaves this list when it succeeds."""
    jobs = request.services.jobs
    rows, backlog = await jobs.page(paging, failed=failed, session_id=session), await jobs.backlog()
    totals = {name: sum(kind._mapping[name] for kind in backlog) for name in ("owed", "failed", "gave_up")}
    return page_of([_view(row) for row in rows], paging, **totals)


@router.post("/retry", response_model=RetriedOut)
async def retry_jobs(request: ApiRequest, tenant: Name | None = None, kind: Kind | None = None) -> Json:
    """Start every job that failed or gave up again, now and with all its attempts."""
    retried = await request.services.jobs.restart(tenant=tenant, kind=kind)
    request.services.queue.notify()
    return Json({"retried": retried})


@router.post("/{job_id}/retry", response_model=RetriedOut)
async def retry_job(request: ApiRequest, job_id: Name) -> Json:
    """Start one job that failed or gave up again. Its key's quota still holds."""
    session_id, _, kind = job_id.partition(":")
    if not (session_id and kind and await request.services.jobs.restart(session_id=session_id, kind=kind)):
        raise NotFound("No job with that id has failed or given up.", code="job_not_found")
    request.services.queue.notify()
    return Json({"retried": 1})
