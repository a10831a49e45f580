"""Sessions: create, list, read, change, fork and erase."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, NewestFirst, Page, make_router, page_of
from service.api.shapes import Deleted, Seq, SessionOut, examples, session_view
from service.conversation.errors import InvalidRequest
from service.conversation.options import Options, overlay
from service.conversation.sessions import Session
from service.conversation.shapes import ClosedShape, Metadata, Name
from service.jobs.store import enqueue
from service.storage.sessions import blank_session
from service.storage.writes import Write

router = make_router("Sessions", "/v1")


class SessionIn(Options):
    model_config = examples({"system": "You are a helpful assistant.", "context": {"max_prompt_tokens": 4000}})

    model: Name | None = Field(None, description="By default, the server's.")
    system: str | None = None
    user: Name | None = Field(None, description="Your name for the end user. Once set, it cannot change.")
    metadata: Metadata | None = None


class ForkIn(ClosedShape):
    model_config = examples({})

    through_seq: Seq | None = Field(None, description="The last message that the fork shares. By default, all.")


class ErasedUser(Deleted):
    sessions: int


SessionWrites = Callable[[Session], list[Write]]


async def _create_once(request: ApiRequest, make: Callable[[SessionWrites], Awaitable[Session]]) -> Json:
    services, asked = request.services, request.idempotency("sessions")

    def writes(session: Session) -> list[Write]:
        return services.idempotency.insert_answer(asked, session, session_view(session, services.settings))

    async def create() -> dict[str, Any]:
        return session_view(await make(writes), services.settings)

    return Json((await services.idempotency.once(asked, create))[0], 201)


@router.post("/sessions", status_code=201, response_model=SessionOut)
async def create_session(request: ApiRequest, body: SessionIn | None = None) -> Json:
    """Start a conversation. Settings that are left out follow the server's and the tenant's defaults."""
    body, services = body or SessionIn(), request.services
    session = blank_session(
        request.caller.tenant,
        await services.models.name(body.model),
        system=body.system,
        user=body.user,
        metadata=body.metadata or {},
        options=body.layer(),
    )
    return await _create_once(request, lambda writes: services.sessions.create(session, *writes(session)))


@router.get("/sessions", response_model=Page[SessionOut])
async def list_sessions(request: ApiRequest, paging: NewestFirst, user: Name | None = None) -> Json:
    services = request.services
    found = await services.sessions.page(request.caller.tenant, paging, user=user)
    return page_of([session_view(session, services.settings) for session in found], paging)


@router.get("/sessions/{session_id}", response_model=SessionOut)
async def read_session(request: ApiRequest, session_id: str) -> Json:
    return Json(session_view(await request.own_session(session_id), request.services.settings))


@router.patch("/sessions/{session_id}", response_model=SessionOut)
async def change_session(request: ApiRequest, session_id: str, body: SessionIn) -> Json:
    """Change only what is given. Keys of `context`, `cache` and `early_stop` merge; `metadata` is replaced."""
    services, before = request.services, await request.own_session(session_id)
    changes: dict[str, Any] = body.model_dump(include={"system", "user", "metadata"}, exclude_unset=True)
    if "metadata" in changes:
        changes["metadata"] = body.metadata or {}
    if "model" in body.model_fields_set:
        changes["model"] = await services.models.name(body.model)

    def edit(session: Session) -> dict[str, Any]:
        if session.user is not None and changes.get("user", session.user) != session.user:
            raise InvalidRequest("A session's `user` cannot change, since its history is that user's.", param="user")
        return changes | {"options": overlay(session.options, body.layer())}

    jobs = [enqueue(before, "recount")] if changes.get("model", before.model) != before.model else []
    if before.last_seq and (jobs or changes.keys() & {"user"} or "context" in body.model_fields_set):
        jobs += [enqueue(before, "summary"), enqueue(before, "index")]
    return Json(session_view(await services.sessions.change(before, edit, *jobs), services.settings))


@router.delete("/sessions/{session_id}", response_model=Deleted)
async def erase_session(request: ApiRequest, session_id: str) -> Json:
    """Erase the session and all that was made from it. Messages that a fork shares stay with that fork."""
    await request.services.eraser.erase_session(await request.own_session(session_id))
    return Json({"id": session_id, "deleted": True})


@router.post("/sessions/{session_id}/fork", status_code=201, response_model=SessionOut)
async def fork_session(request: ApiRequest, session_id: str, body: ForkIn | None = None) -> Json:
    """Branch off after any message, without copying. To edit and regenerate, fork before that message."""
    parent = await request.own_session(session_id)
    through = parent.last_seq if body is None or body.through_seq is None else body.through_seq
    return await _create_once(request, lambda writes: request.services.sessions.fork(parent, through, also=writes))


@router.delete("/users/{user:path}", response_model=ErasedUser)
async def erase_user(request: ApiRequest, user: Name) -> Json:
    """Erase every session of this user."""
    erased = await request.services.eraser.erase_user(request.caller.tenant, user)
    return Json({"id": user, "deleted": True, "sessions": erased})
