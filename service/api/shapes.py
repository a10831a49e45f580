"""Sessions and messages as the API shows them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from service.api.json_response import Json
from service.api.permissions import may_read
from service.api.routing import ApiRequest
from service.conversation.messages import PRIVATE_FIELD
from service.conversation.options import CacheOptions, ContextOptions, EarlyStopOptions
from service.conversation.sessions import MAX_SEQ, Session, Surface
from service.conversation.settings import Settings
from service.conversation.shapes import OpenShape

MAX_MESSAGES = 1000
"""New messages in one request, which commit in one statement. Longer histories go through import."""

Seq = Annotated[int, Field(ge=0, le=MAX_SEQ)]


def examples(*bodies: dict[str, Any]) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": list(bodies)})


class SessionOut(BaseModel):
    id: str
    object: Literal["session"]
    tenant: str
    surface: Surface = Field(description="The way in that made it.")
    model: str
    system: str | None = Field(description="Its own. While this is null it follows the tenant's or the server's.")
    user: str | None
    title: str | None = Field(description="The user's opening words, until one is set.")
    external_id: str | None
    paused: bool
    metadata: dict[str, Any]
    context: ContextOptions
    cache: CacheOptions
    early_stop: EarlyStopOptions | None
    parent_id: str | None
    fork_seq: int | None
    last_seq: int
    history_tokens: int
    summary_version: int
    summary_through_seq: int
    created_at: datetime
    updated_at: datetime


class MessageOut(OpenShape):
    id: str
    seq: int
    role: str
    content: str | list[dict[str, Any]] | None = None
    created_at: datetime
    tokens: int
    status: Literal["complete", "incomplete"]
    pinned: bool = False
    metadata: Any = Field(None, description="Yours, if any was given. It is never sent to the model.")


class Deleted(BaseModel):
    id: str
    deleted: Literal[True]


async def show_sessions(request: ApiRequest, sessions: Sequence[Session]) -> list[dict[str, Any]]:
    """The sessions as this caller may see them, with their titles."""
    services = request.services
    hidden = {} if may_read(request.user_grant, "system") else {"system": None}
    titled = zip(sessions, await services.sessions.titles(sessions), strict=True)
    return [_session_view(session, services.settings) | hidden | {"title": title} for session, title in titled]


async def show_session(request: ApiRequest, session: Session, status: int = 200) -> Json:
    return Json((await show_sessions(request, [session]))[0], status)


def _session_view(session: Session, settings: Settings) -> dict[str, Any]:
    return {
        "id": session.id,
        "object": "session",
        "tenant": session.tenant,
        "surface": session.surface,
        "model": session.model,
        "system": session.system,
        "user": session.user,
        "title": session.title,
        "external_id": session.external_id,
        "paused": session.paused,
        "metadata": session.metadata,
        **settings.options_for(session.tenant, session.options).model_dump(),
        "parent_id": session.parent_id,
        "fork_seq": session.fork_seq if session.parent_id else None,
        "last_seq": session.last_seq,
        "history_tokens": session.history_tokens,
        "summary_version": session.summary_version,
        "summary_through_seq": session.summary_through,
        "created_at": session.created_at,
        "updated_at": session.updated_at,
    }


def public(view: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in view.items() if key != PRIVATE_FIELD}
