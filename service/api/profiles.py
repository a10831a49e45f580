"""A user's profile: list, add, correct and remove its entries."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, Field
from starlette.convertors import StringConvertor, register_url_convertor

from service.api.json_response import Json
from service.api.permissions import open_to_users
from service.api.routing import ApiRequest, OldestFirst, Page, make_router, page_of
from service.api.shapes import Deleted, examples
from service.conversation.messages import message_id
from service.conversation.shapes import ClosedShape, Name
from service.profiles.entries import Entry, Topic
from service.profiles.records import EntryText

router = make_router("Profiles", "/v1")

_WITH_PERMISSION = open_to_users("text", "topic", permission="profile")


class _EntryId(StringConvertor):
    """A user's name may hold "/profile/". Only an id's shape tells removing an entry from erasing such a user."""

    regex = "entry_[0-9a-f]{32}"


register_url_convertor("entry", _EntryId())


class EntryIn(ClosedShape):
    model_config = examples({"text": "I am allergic to peanuts.", "topic": "health"})

    text: EntryText
    topic: Topic = "other"


class CorrectionIn(ClosedShape):
    model_config = examples({"text": "I live at 4 Mill Lane, York."})

    text: EntryText | None = None
    topic: Topic | None = None


class SourceOut(BaseModel):
    session_id: str
    message_id: str
    seq: int


class EntryOut(BaseModel):
    id: str
    user: str
    text: str = Field(description="The user's own words, unless `by_hand`.")
    topic: Topic
    said_at: datetime = Field(description="When the user said it, or it was written by hand.")
    by_hand: bool = Field(description="It was added or corrected through these routes. The model never replaces it.")
    source: SourceOut | None = Field(description="The message that it quotes, and is erased with.")
    replaced_by: str | None = Field(description="The entry that took its place, which may have been removed since.")


def _view(entry: Entry, user: str) -> dict[str, Any]:
    source = None
    if entry.session_id and entry.seq:
        source = {
            "session_id": entry.session_id,
            "message_id": message_id(entry.session_id, entry.seq),
            "seq": entry.seq,
        }
    shown = ("id", "text", "topic", "said_at", "by_hand", "replaced_by")
    return {name: getattr(entry, name) for name in shown} | {"user": user, "source": source}


@router.get("/users/{user:path}/profile", response_model=Page[EntryOut], openapi_extra=_WITH_PERMISSION)
async def list_profile(
    request: ApiRequest,
    user: Name,
    paging: OldestFirst,
    history: Annotated[bool, Query(description="Also list the entries that have been replaced.")] = False,
) -> Json:
    """What prompts under `recall_scope: "user"` are told about this user."""
    found = await request.services.profiles.store.page(request.caller.tenant, user, paging, history=history)
    return page_of([_view(each, user) for each in found], paging)


@router.post("/users/{user:path}/profile", status_code=201, response_model=EntryOut, openapi_extra=_WITH_PERMISSION)
async def add_profile_entry(request: ApiRequest, user: Name, body: EntryIn) -> Json:
    entry = await request.services.profiles.store.add(request.caller.tenant, user, body.text, body.topic)
    return Json(_view(entry, user), 201)


@router.patch("/users/{user:path}/profile/{entry_id}", response_model=EntryOut, openapi_extra=_WITH_PERMISSION)
async def correct_profile_entry(request: ApiRequest, user: Name, entry_id: str, body: CorrectionIn) -> Json:
    """Change only what is given. An entry that had been replaced becomes current again."""
    store = request.services.profiles.store
    return Json(_view(await store.correct(request.caller.tenant, user, entry_id, body.text, body.topic), user))


@router.delete("/users/{user:path}/profile/{entry_id:entry}", response_model=Deleted, openapi_extra=_WITH_PERMISSION)
async def remove_profile_entry(request: ApiRequest, user: Name, entry_id: str) -> Json:
    """The message that it quotes stays, and can still be recalled. An entry that it had replaced stays replaced."""
    await request.services.profiles.store.remove(request.caller.tenant, user, entry_id)
    return Json({"id": entry_id, "deleted": True})
