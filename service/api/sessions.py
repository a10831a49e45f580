"""Sessions: create, list, read, change, fork and erase."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from service.api.json_response import Json
from service.api.permissions import open_to_users
from service.api.routing import ApiRequest, NewestFirst, Page, make_router, page_of
from service.api.shapes import Deleted, Seq, SessionOut, examples, show_session, show_sessions
from service.conversation.errors import Conflict, InvalidRequest, NotFound
from service.conversation.options import Options, overlay
from service.conversation.sessions import Session
from service.conversation.shapes import ClosedShape, Metadata, Name
from service.histories.side_branches import IS_SIDE_BRANCH
from service.jobs.store import enqueue
from service.storage.paging import Paging
from service.storage.session_lists import SessionSort
from service.storage.sessions import blank_session
from service.storage.writes import Stale, Write

router = make_router("Sessions", "/v1")

SideBranches = Annotated[
    bool, Query(description="Also list the retries and side calls of clients that resend their history.")
]


class SessionIn(Options):
    model_config = examples({"system": "You are a helpful assistant.", "context": {"max_prompt_tokens": 4000}})

    model: Name | None = Field(None, description="By default, the server's.")
    system: str | None = Field(None, description="Null follows the tenant's or the server's; \"\" sends none.")
    user: Name | None = Field(None, description="Your name for the end user. Once set, it cannot change.")
    metadata: Metadata | None = None
    title: Name | None = Field(None, description="Null shows the user's opening words.")
    external_id: Name | None = Field(None, description="Your own id for it, such as a ticket's. Unique in the tenant.")
    paused: bool = Field(False, description="Refuse turns, while a person answers in the model's place.")


class ForkIn(ClosedShape):
    model_config = examples({})

    through_seq: Seq | None = Field(None, description="The last message that the fork shares. By default, all.")


class ErasedUser(Deleted):
    sessions: int


SessionWrites = Callable[[Session], list[Write]]


_METADATA_FILTER = {
    "name": "metadata",
    "in": "query",
    "style": "deepObject",
    "schema": {"type": "object", "additionalProperties": {"type": "string"}},
    "description": "`metadata[KEY]=VALUE`, for any top-level keys. All must match.",
}


async def _create_once(request: ApiRequest, make: Callable[[SessionWrites], Awaitable[Session]]) -> Json:
    services, asked = request.services, request.idempotency("sessions")
    made: Session | None = None

    def writes(session: Session) -> list[Write]:
        # Only the id is kept for a retry: a fork's title is a message's text, which an erase must reach.
        return services.idempotency.insert_answer(asked, session, {"id": session.id})

    async def create() -> dict[str, Any]:
        nonlocal made
        made = await make(writes)
        return {"id": made.id}

    first, _ = await services.idempotency.once(asked, create)
    return await show_session(request, made or await request.own_session(first["id"]), 201)


async def _with_external_id(request: ApiRequest, external_id: str | None) -> Session | None:
    if external_id is None:
        return None
    found = await request.services.sessions.page(request.caller.tenant, Paging(1), external_id=external_id)
    return found[0] if found else None


def _id_taken(whose: str) -> Conflict:
    return Conflict(f"{whose} has this `external_id`.", code="external_id_taken", param="external_id")


@router.post(
    "/sessions",
    status_code=201,
    response_model=SessionOut,
    responses={200: {"model": SessionOut, "description": "The session that has this `external_id` already."}},
    openapi_extra=open_to_users("user", "title", "metadata"),
)
async def create_session(request: ApiRequest, body: SessionIn | None = None) -> Json:
    """Start a conversation. Settings that are left out follow the server's and the tenant's defaults.

    If a session has this `external_id` already, the answer is that session, unchanged, with status 200.
    """
    body, services = body or SessionIn(), request.services
    session = blank_session(
        request.caller.tenant,
        await services.models.name(body.model),
        user=request.own_user(body.user),
        metadata=body.metadata or {},
        options=body.layer(),
        **body.model_dump(include={"system", "title", "external_id", "paused"}),
    )
    if not (existing := await _with_external_id(request, body.external_id)):
        try:
            return await _create_once(request, lambda writes: services.sessions.create(session, *writes(session)))
        except Stale:  # Another request got there first.
            if not (existing := await _with_external_id(request, body.external_id)):
                raise
    if body.user not in (None, existing.user):
        raise _id_taken("A session that is not this user's")
    return await show_session(request, existing)


@router.get(
    "/sessions", response_model=Page[SessionOut], openapi_extra=open_to_users() | {"parameters": [_METADATA_FILTER]}
)
async def list_sessions(
    request: ApiRequest,
    paging: NewestFirst,
    user: Name | None = None,
    sort: Annotated[SessionSort, Query(description="`updated_at` is the last activity.")] = "created_at",
    external_id: Name | None = None,
    paused: bool | None = None,
    side_branches: SideBranches = False,
) -> Json:
    given = request.query_params.items()
    found = await request.services.sessions.page(
        request.caller.tenant,
        paging,
        sort=sort,
        without=None if side_branches or external_id else IS_SIDE_BRANCH,
        metadata={name[len("metadata[") : -1]: value for name, value in given if name.startswith("metadata[")},
        user=request.own_user(user),
        external_id=external_id,
        paused=paused,
    )
    return page_of(await show_sessions(request, found), paging)


@router.get("/sessions/{session_id}", response_model=SessionOut, openapi_extra=open_to_users())
async def read_session(request: ApiRequest, session_id: str) -> Json:
    return await show_session(request, await request.own_session(session_id))


@router.patch("/sessions/{session_id}", response_model=SessionOut, openapi_extra=open_to_users("title", "metadata"))
async def change_session(request: ApiRequest, session_id: str, body: SessionIn) -> Json:
    """Change only what is given. Keys of `context`, `cache` and `early_stop` merge; `metadata` is replaced."""
    services, before = request.services, await request.own_session(session_id)
    columns = {"system", "user", "metadata", "title", "external_id", "paused"}
    changes: dict[str, Any] = body.model_dump(include=columns, exclude_unset=True)
    if (holder := await _with_external_id(request, body.external_id)) and holder.id != session_id:
        raise _id_taken("Another session")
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
    return await show_session(request, await services.sessions.change(before, edit, *jobs))


@router.delete("/sessions/{session_id}", response_model=Deleted, openapi_extra=open_to_users())
async def erase_session(request: ApiRequest, session_id: str) -> Json:
    """Erase the session and all that was made from it. Messages that a fork shares stay with that fork."""
    await request.services.histories.erase(await request.own_session(session_id))
    return Json({"id": session_id, "deleted": True})


@router.post(
    "/sessions/{session_id}/fork",
    status_code=201,
    response_model=SessionOut,
    openapi_extra=open_to_users("through_seq"),
)
async def fork_session(request: ApiRequest, session_id: str, body: ForkIn | None = None) -> Json:
    """Branch off after any message, without copying. To edit and regenerate, fork before that message."""
    parent = await request.own_session(session_id)
    await request.services.sessions.touch(parent)
    through = parent.last_seq if body is None or body.through_seq is None else body.through_seq
    return await _create_once(request, lambda writes: request.services.sessions.fork(parent, through, also=writes))


@router.delete("/users/{user:path}", response_model=ErasedUser)
async def erase_user(request: ApiRequest, user: Name) -> Json:
    """Erase every session of this user, and end the user's tokens."""
    await request.services.user_tokens.revoke(request.caller.tenant, user)
    erased = await request.services.eraser.erase_user(request.caller.tenant, user)
    if not erased and "profile" in user.split("/")[1:]:  # A mistyped entry must not look as if it had been removed.
        raise NotFound("This names neither a profile's entry nor a user with sessions.", code="profile_entry_not_found")
    return Json({"id": user, "deleted": True, "sessions": erased})
