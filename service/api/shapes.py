"""Sessions and messages as the API shows them."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from service.api.routing import MAX_SEQ
from service.conversation.messages import PRIVATE_FIELD
from service.conversation.options import CacheOptions, ContextOptions, EarlyStopOptions
from service.conversation.sessions import Session, Surface
from service.conversation.settings import Settings
from service.conversation.shapes import ClosedShape as ClosedShape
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
    system: str | None
    user: str | None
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


class Deleted(BaseModel):
    id: str
    deleted: Literal[True]


def session_view(session: Session, settings: Settings) -> dict[str, Any]:
    return {
        "id": session.id,
        "object": "session",
        "tenant": session.tenant,
        "surface": session.surface,
        "model": session.model,
        "system": session.system,
        "user": session.user,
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
