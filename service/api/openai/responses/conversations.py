"""OpenAI's Conversations. `conv_X` is the session `sess_X`, and its items are that session's messages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, SkipValidation

from service.api.json_response import Json
from service.api.openai.common import Labels, checked
from service.api.openai.responses.item_log import (
    dereferenced,
    find_item,
    find_items,
    insert_item_rows,
    one_message_each,
    page_items,
    unheld,
    user_of_items,
)
from service.api.openai.responses.items_in import ITEMS, Item, ItemIn, kind_of
from service.api.openai.responses.items_out import ItemOut, items_of
from service.api.routing import ApiRequest, NewestFirst, Page, make_router, page_of, session_id_of
from service.api.shapes import MAX_MESSAGES, Deleted, examples
from service.conversation.errors import Conflict, InvalidRequest, Misconfigured, NotFound
from service.conversation.options import Options
from service.conversation.sessions import Session
from service.conversation.shapes import ClosedShape, Name
from service.histories.branches import NewSessionLease
from service.storage.leases import Lease
from service.storage.paging import Paging
from service.storage.sessions import blank_session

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


@asynccontextmanager
async def hold_conversation(request: ApiRequest, session_id: str) -> AsyncIterator[Lease]:
    """Its lease. A busy one is refused with OpenAI's status, which the Agents SDK retries."""
    try:
        async with request.services.turns.leases.hold(request.caller.tenant, session_id) as lease:
            yield lease
    except Conflict as error:
        if error.code == "conversation_locked":
            raise InvalidRequest(error.message, code=error.code, param="conversation") from None
        raise


async def adopt_conversation(request: ApiRequest, session_id: str, user: str) -> None:
    """Give `user` a conversation that has none. A client that keeps its history there names the user only in turns."""
    with suppress(NotFound):
        session = await request.own_session(session_id)
        if session.surface == "conversations" and not session.user:
            await request.services.sessions.change(session, lambda now: {"user": now.user or user})


def _view(session: Session) -> dict[str, Any]:
    made = {"created_at": int(session.created_at.timestamp()), "metadata": session.metadata}
    return {"id": "conv_" + session.id.removeprefix("sess_"), "object": "conversation", **made}


async def _read(request: ApiRequest, entries: list[Any], user: str | None) -> tuple[list[Item], set[str], str | None]:
    """The items, the ids of those given by reference, and the user. What a user's response wrote stays that user's."""
    entries, copied = await dereferenced(request, entries, list(map(kind_of, entries)))
    items = await request.offload(lambda: checked(ITEMS, entries, "items", 0, None))
    return items, copied, await user_of_items(request, (item.id for item in items), user)


@router.post("", response_model=ConversationOut)
async def create_conversation(request: ApiRequest, body: ConversationIn | None = None) -> Json:
    body, services, asked = body or ConversationIn(), request.services, request.idempotency("conversations")
    options = body.longtalk or ConversationOptions()
    try:
        model = await services.models.name(options.model)
    except Misconfigured:
        model = ""  # The server has no default, so the first response settles it.
    items, copied, user = await _read(request, body.items or [], options.user)
    values = {"user": user, "metadata": body.metadata or {}, "options": options.layer()}
    session = blank_session(request.caller.tenant, model, surface="conversations", **values)
    messages = await request.offload(lambda: one_message_each(session.id, unheld(items, ()), copied))

    async def create() -> dict[str, Any]:
        writes = services.idempotency.insert_answer(asked, session, _view(session))
        if messages:
            lease, new = NewSessionLease(services.database, session), await services.turns.number(session, messages)
            await services.turns.commit_messages(
                lease, new, *writes, *insert_item_rows(session, new), pin_instructions=True
            )
        else:
            await services.sessions.create(session, *writes)
        return _view(session)

    return Json((await services.idempotency.once(asked, create))[0])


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
    asked = request.idempotency(session.id)
    items, copied, user = await _read(request, body.items, session.user)
    held = await find_items(services, session, [item.id for item in items if item.id])
    shown = {name: found.item for name, found in held.items()}

    async def store() -> list[dict[str, Any]]:
        async with services.turns.leases.hold(session.tenant, session.id) as lease:
            if user and not lease.session.user:
                lease.session = await services.sessions.change(lease.session, lambda now: {"user": now.user or user})
            lease.session.check_user(user)
            new = await services.turns.number(lease.session, messages)
            views = [message.view() for message in new]
            writes = [*services.idempotency.insert_answer(asked, session, views), *insert_item_rows(session, new)]
            await services.turns.commit_messages(lease, new, *writes, pin_instructions=True)
        return views

    if messages := await request.offload(lambda: one_message_each(session.id, unheld(items, held), copied)):
        views, _ = await services.idempotency.once(asked, store)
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
