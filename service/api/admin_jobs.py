"""Background work that is owed, running or failing."""

import time
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, OldestFirst, Page, make_router, page_of
from service.conversation.shapes import Name
from service.jobs.store import Kind
from service.storage.database import AnyRow

router = make_router("Admin: jobs", "/admin/jobs")


class JobOut(BaseModel):
    id: str
    tenant: str
    session_id: str
    kind: Kind
    state: Literal["queued", "running", "failed"] = Field(description="A failed job is tried again at `due_at`.")
    failures: int
    error: str | None
    owed_at: datetime
    due_at: datetime


class JobsOut(Page[JobOut]):
    owed: int = Field(description="All jobs, whatever the page and the filters.")
    failed: int


def _view(job: AnyRow) -> dict[str, Any]:
    running = job.run_token and job.due_at > time.time()
    return {
        **{name: job._mapping[name] for name in ("id", "tenant", "session_id", "kind", "failures", "error")},
        "state": "running" if running else "failed" if job.failures else "queued",
        "owed_at": datetime.fromtimestamp(job.owed_at, UTC),
        "due_at": datetime.fromtimestamp(job.due_at, UTC),
    }


@router.get("", response_model=JobsOut)
async def list_jobs(
    request: ApiRequest, paging: OldestFirst, failed: bool = False, session: Name | None = None
) -> Json:
    """A job leaves this list when it succeeds."""
    jobs = request.services.jobs
    rows, backlog = await jobs.page(paging, failed=failed, session_id=session), await jobs.backlog()
    totals = {"owed": sum(kind.owed for kind in backlog), "failed": sum(kind.failed for kind in backlog)}
    return page_of([_view(row) for row in rows], paging, **totals)
