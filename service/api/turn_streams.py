"""Resuming a detached turn's stream, and cancelling a turn, from any replica."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated, cast

from fastapi import Header
from pydantic import BaseModel, Field
from starlette.responses import Response

from service.api.detached import DetachedResponse, FollowingResponse
from service.api.json_response import Json
from service.api.permissions import open_to_users
from service.api.routing import ApiRequest, make_router
from service.api.turn_events import END_ID, Cursor, DetachedPresenter
from service.api.turn_response import TakeTurn
from service.conversation.errors import NotFound
from service.conversation.messages import text_of
from service.conversation.replies import Chunk
from service.conversation.sessions import Session
from service.storage.idempotency import Idempotency
from service.storage.leases import NO_PROCESS
from service.streams.rpc import NoAnswer
from service.streams.running import RECHECK_SECONDS, StreamLost, StreamRef
from service.turns.requests import Answer

router = make_router("Turns", "/v1/sessions/{session_id}")

_LABEL = "native"


class CancelledOut(BaseModel):
    cancelled: bool = Field(description="False if no turn was running.")


@router.get(
    "/stream",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}, 204: {"description": "The client has every event."}},
    openapi_extra=open_to_users(),
)
async def resume_stream(
    request: ApiRequest, session_id: str, last_event_id: Annotated[str | None, Header()] = None
) -> Response:
    """The events of the session's latest detached turn, from the start or after `Last-Event-ID`.

    A 404 if none is running and the session does not end with the reply of one.
    """
    session = await request.own_session(session_id)
    if last_event_id == END_ID:  # This is what stops a browser's EventSource from reconnecting.
        return Response(status_code=204)
    events = (
        _follow(request, session, Cursor.parse(last_event_id)) if last_event_id else _follow_latest(request, session)
    )
    return FollowingResponse(request, events, DetachedPresenter().failed)


@router.post("/cancel", response_model=CancelledOut, openapi_extra=open_to_users())
async def cancel_turn(request: ApiRequest, session_id: str) -> Json:
    """Stop the running turn. By the time this answers, the text that it had streamed is stored as `incomplete`."""
    return Json({"cancelled": await request.running.cancel(await request.own_session(session_id))})


async def detach_or_join(
    request: ApiRequest, session_id: str, asked: Idempotency | None, stream_id: str, run: TakeTurn
) -> Response:
    """Start a detached turn, unless this request is a retry of one."""
    # Some SSE clients reconnect by sending the same POST with this header.
    if last_event_id := request.headers.get("last-event-id"):
        return await resume_stream(request, session_id, last_event_id)
    services, tenant = request.services, request.caller.tenant
    label = f"{_LABEL} {asked.fingerprint} {asked.key}\n" if asked else _LABEL
    if asked and (holder := await services.turns.leases.holder(tenant, session_id)) and holder.is_live:
        # With no answer, the retry waits for the session like any turn, and then gets the stored answer.
        with suppress(NoAnswer):
            if stream := await request.running.find(holder.process_id, tenant, session_id, label):
                events = _follow(request, await request.own_session(session_id), Cursor(stream))
                return FollowingResponse(request, events, DetachedPresenter().failed)
    return DetachedResponse(request, run, DetachedPresenter(stream_id), stream_id, label)


async def _follow_latest(request: ApiRequest, session: Session) -> AsyncGenerator[bytes, None]:
    leases, running = request.services.turns.leases, request.running
    stream, was_unreached = None, False
    while holder := await leases.holder(session.tenant, session.id):
        if was_unreached := holder.process_id == NO_PROCESS:
            break
        try:
            stream = await running.find(holder.process_id, session.tenant, session.id, _LABEL)
            break
        except NoAnswer:
            was_unreached = True
        is_dead = not (holder.is_live or running.rpc.has_heard_from(holder.process_id))
        if holder.last_seq > session.last_seq or (is_dead and await leases.revoke_lapsed(session.id)):
            break
        yield b""
        await asyncio.sleep(RECHECK_SECONDS)
    # A turn may have ended meanwhile.
    before, session = session, await request.own_session(session.id)
    if was_unreached and session.last_seq == before.last_seq:
        raise StreamLost
    stream = stream or await running.last_failure(session) or await _last_stored(request, session)
    async for events in _follow(request, session, Cursor(stream)):
        yield events


async def _last_stored(request: ApiRequest, session: Session) -> StreamRef:
    turns = await request.services.log.read_turns(session, after=max(session.last_seq - 1, session.fork_seq), limit=1)
    if not (turns and "stream_id" in turns[0].record):
        raise NotFound("This session has no detached turn to follow. Read its messages.", code="stream_not_found")
    return StreamRef(turns[0].record["stream_id"], turns[0].seq)


async def _follow(request: ApiRequest, session: Session, cursor: Cursor) -> AsyncGenerator[bytes, None]:
    """The turn's own events for as long as they can be had, and then the rest from the stored reply."""
    last = None
    try:
        async for events in request.running.follow(session, cursor.stream, cursor.events):
            last = events or last
            yield events
    except StreamLost:
        had = Cursor.parse(last.rpartition(b"\nid: ")[2].strip().decode()) if last else cursor
        answer, presenter = await _stored_answer(request, session.id, cursor.stream), DetachedPresenter()
        yield presenter.deltas([Chunk({"content": text_of(answer["message"])[had.characters :]})]) + presenter.done(
            answer
        )


async def _stored_answer(request: ApiRequest, session_id: str, stream: StreamRef) -> Answer:
    log, session = request.services.log, await request.own_session(session_id)
    turns = await log.read_turns(session, after=stream.seq - 1, through=stream.seq, limit=1)
    if not (
        turns and turns[0].record.get("stream_id") == stream.id and (replies := await log.at(session, [stream.seq]))
    ):
        raise StreamLost from None
    own = {"session_id": session.id, "message": replies[0].view()}
    return cast(Answer, {name: turns[0].record.get(name) for name in Answer.__annotations__} | own)
