"""Whole sessions in and out, as lines of records. `longtalk import` and `export` translate files to and from them."""

from typing import Annotated, Any

from fastapi import Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from service.api.json_response import Json
from service.api.routing import ApiRequest, make_router
from service.conversation.shapes import Name
from service.transcripts.exporter import session_records, tenant_records
from service.transcripts.importer import UNASKED_SUMMARY_TOKENS, Import

router = make_router("Import and export", "/v1")

_EXAMPLE = '{"session": {"user": "u-17"}}\n{"message": {"role": "user", "content": "My order number is 48213."}}\n'


class Records(StreamingResponse):
    media_type = "application/x-ndjson"


_RECORDS: dict[str, Any] = {"content": {Records.media_type: {"schema": {"type": "string"}, "example": _EXAMPLE}}}


class ImportOut(BaseModel):
    sessions: list[str] = Field(description="The new ids, in the order of the records.")
    messages: int
    summaries_queued: int
    summaries_put_off: int = Field(description="Sessions that will be summarised after their next turn.")
    unsummarised_tokens: int = Field(description="The history of the sessions that need a summary.")


@router.post("/import", status_code=201, response_model=ImportOut, openapi_extra={"requestBody": _RECORDS})
async def import_sessions(
    request: ApiRequest,
    summarise: Annotated[
        bool | None,
        Query(
            description=f"Queue the summaries now. By default, if they read at most {UNASKED_SUMMARY_TOKENS} tokens."
        ),
    ] = None,
) -> Json:
    """Each line is `{"session": …}`, or a `{"message": …}` of the session above it. All is stored, or nothing."""

    async def client_still_waits() -> None:
        if await request.is_disconnected():
            raise ClientDisconnect

    importing = Import(request.services, request.caller.tenant, request.state.bodies)
    return Json(await importing.run(request.stream(), summarise=summarise, confirm=client_still_waits), 201)


@router.get("/export", responses={200: _RECORDS}, response_class=StreamingResponse)
async def export_sessions(request: ApiRequest, session: Name | None = None, user: Name | None = None) -> Records:
    """One session, one user's sessions or all of the tenant's, as records that `POST /v1/import` takes."""
    if session is not None:
        return Records(session_records(request.services, [await request.own_session(session)]))
    return Records(tenant_records(request.services, request.caller.tenant, user))
