"""OpenAI's Conversations. `conv_X` is the session `sess_X`, and its items are that session's messages."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, SkipValidation

from service.api.json_response import Json
from service.api.openai.common import Labels, checked
from service.api.openai.responses.item_log import (
    dereferenced,
    find_item,
    find_items,
    indexing,
    one_message_each,
    page_items,
    unheld,
)
from service.api.openai.responses.items_in import ITEMS, Item, ItemIn
from service.api.openai.responses.items_out import ItemOut, items_of
from service.api.routing import ApiRequest, NewestFirst, Page, make_router, page_of, session_id_of
from service.api.shapes import MAX_MESSAGES, ClosedShape, Deleted, examples
from service.conversation.errors import Misconfigured, NotFound
from service.conversation.messages import StoredMessage
from service.conversation.options import Options
from service.conversation.sessions import Session
from service.conversation.shapes import Name
from service.histories.branches import Unsaved
from service.storage.paging import Paging
from service.storage.sessions import blank_session
from service.storage.writes import Stale, Write

router = make_router("OpenAI: Conversations", "/v1/conversations")

Entries = Annotated[list[SkipValidation[ItemIn]], Field(max_length=MAX_MESSAGES)]
_EXAMPLE = {"items": [{"type": "message", "role": "user", "content": "My order number is 48213."}]}


class ConversationOptions(Options):
    model: Name | None = Field(None, description="For summaries, and for responses that name none.")
    user: Name | None = None


class ConversationIn(ClosedShape):
    model_config = examples(_EXAMPLE)

    items: Entries | None = None
    metadata: Labels | None = None
    longtalk: ConversationOptions | None = None


class ConversationChange(ClosedShape):
    model_config = examples({"metadata": {"topic": "delivery"}})

    metadata: Labels | None


class ItemsIn(ClosedShape):
    model_config = examples(_EXAMPLE)

    items: Annotated[Entries, Field(min_length=1)]


class ConversationOut(BaseModel):
    id: str
    object: Literal["conversation"]
    created_at: int
    metadata: dict[str, Any]


class ConversationDeleted(Deleted):
    object: Literal["conversation.deleted"]


async def own_conversation(request: ApiRequest, conversation_id: str) -> Session:
    try:
        return await request.own_session(session_id_of(conversation_id))
    except NotFound:
        raise NotFound("There is no conversation with that id.", code="conversation_not_found") from None


def _view(session: Session) -> dict[str, Any]:
    made = {"created_at": int(session.created_at.timestamp()), "metadata": session.metadata}
    return {"id": "conv_" + session.id.removeprefix("sess_"), "object": "conversation", **made}


async def _read(request: ApiRequest, entries: list[Any]) -> list[Item]:
    return checked(ITEMS, await dereferenced(request, entries), "items", 0, None)


@router.post("", response_model=ConversationOut)
async def create_conversation(request: ApiRequest, body: ConversationIn | None = None) -> Json:
    body, services, asked = body or ConversationIn(), request.services, request.idempotency("conversations")
    options = body.longtalk or ConversationOptions()
    try:
        model = await services.models.name(options.model)
    except Misconfigured:
        model = ""  # The server has no default, so the first response settles it.
    values = {"user": options.user, "metadata": body.metadata or {}, "options": options.layer()}
    session = blank_session(request.caller.tenant, model, surface="conversations", **values)
    messages = one_message_each(session.id, unheld(await _read(request, body.items or []), ()))

    def also(session: Session, stored: Sequence[StoredMessage]) -> list[Write]:
        return [*services.idempotency.insert_answer(asked, session, _view(session)), *indexing(session, stored)]

    if first := await services.idempotency.find(asked):
        return Json(first)
    try:
        if messages:
            await services.turns.append_held(Unsaved(services.database, session), messages, also)
        else:
            await services.sessions.create(session, *also(session, ()))
    except Stale:
        if first := await services.idempotency.find(asked):
            return Json(first)
        raise
    return Json(_view(session))


@router.get("/{conversation_id}", response_model=ConversationOut)
async def read_conversation(request: ApiRequest, conversation_id: str) -> Json:
    return Json(_view(await own_conversation(request, conversation_id)))


@router.post("/{conversation_id}", response_model=ConversationOut)
async def change_conversation(request: ApiRequest, conversation_id: str, body: ConversationChange) -> Json:
    """Replace the metadata."""
    session = await own_conversation(request, conversation_id)
    return Json(_view(await request.services.sessions.change(session, lambda _: {"metadata": body.metadata or {}})))


@router.delete("/{conversation_id}", response_model=ConversationDeleted)
async def erase_conversation(request: ApiRequest, conversation_id: str) -> Json:
    """Erase it, with its items and responses."""
    await request.services.eraser.erase_session(await own_conversation(request, conversation_id))
    return Json({"id": conversation_id, "object": "conversation.deleted", "deleted": True})


@router.post("/{conversation_id}/items", response_model=Page[ItemOut])
async def add_items(request: ApiRequest, conversation_id: str, body: ItemsIn) -> Json:
    """Store items without calling a model. One whose id the conversation holds is not stored again."""
    services, session = request.services, await own_conversation(request, conversation_id)
    asked, items = request.idempotency(session.id), await _read(request, body.items)
    held = await find_items(services, session, [item.id for item in items if item.id])
    shown = {name: found.item for name, found in held.items()}
    if messages := one_message_each(session.id, unheld(items, held)):
        views = await services.turns.append(session.tenant, session.id, messages, idempotency=asked, also=indexing)
        shown |= {item["id"]: item for view in views for item in items_of(view)}
    return page_of(list(shown.values()), Paging(len(shown)))


@router.get("/{conversation_id}/items", response_model=Page[ItemOut])
async def list_items(request: ApiRequest, conversation_id: str, paging: NewestFirst) -> Json:
    return page_of(await page_items(request.services, await own_conversation(request, conversation_id), paging), paging)


@router.get("/{conversation_id}/items/{item_id}", response_model=ItemOut)
async def read_item(request: ApiRequest, conversation_id: str, item_id: str) -> Json:
    return Json((await find_item(request.services, await own_conversation(request, conversation_id), item_id)).item)


@router.delete("/{conversation_id}/items/{item_id}", response_model=ConversationOut)
async def erase_item(request: ApiRequest, conversation_id: str, item_id: str) -> Json:
    """Erase the item everywhere. The text and calls that one response wrote are one message, and go together."""
    services, session = request.services, await own_conversation(request, conversation_id)
    await services.eraser.erase_messages(session, [(await find_item(services, session, item_id)).message])
    return Json(_view(session))
