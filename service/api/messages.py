"""A session's messages: append, list, pin, label and erase."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from service.api.json_response import Json
from service.api.permissions import may_read, open_to_users
from service.api.routing import ApiRequest, OldestFirst, Page, make_router, numeric_cursor, page_of
from service.api.shapes import MAX_MESSAGES, Deleted, MessageOut, Seq, examples, public
from service.conversation.errors import InvalidRequest
from service.conversation.messages import StoredMessage, locate
from service.conversation.sessions import MAX_PINS, Pin, Session
from service.conversation.shapes import ClosedShape, ListOf, MessageIn, Metadata
from service.inspection.room import check_pin
from service.storage.log import no_message
from service.storage.paging import Paging
from service.turns.counting import recounted

router = make_router("Messages", "/v1/sessions/{session_id}/messages")


class MessagesIn(ClosedShape):
    model_config = examples({"messages": [{"role": "user", "content": "My order number is 48213."}]})

    messages: ListOf[MessageIn] = Field(min_length=1, max_length=MAX_MESSAGES)
    expected_seq: Seq | None = Field(None, description="A 409 unless this is the session's last message.")


class MessageChange(ClosedShape):
    model_config = examples({"pinned": True, "metadata": {"rating": "good"}})

    pinned: bool | None = Field(None, description="A pinned message is in every prompt.")
    metadata: Metadata | None = Field(None, description="Replaces the message's. It is never sent to the model.")


async def _views(request: ApiRequest, session: Session, messages: Sequence[StoredMessage]) -> list[dict[str, Any]]:
    pinned = {pin.seq for pin in session.pins}
    counted = await recounted(messages, await request.services.models.counter(session.model))
    return [public(message.view()) | {"pinned": message.seq in pinned} for message in counted]


async def _readable_message(request: ApiRequest, session: Session, message_id: str) -> StoredMessage:
    message = await request.services.log.get(session, message_id)
    if not may_read(request.user_grant, message.role):
        raise no_message()
    return message


@router.post(
    "", status_code=201, response_model=Page[MessageOut], openapi_extra=open_to_users("messages", "expected_seq")
)
async def append_messages(request: ApiRequest, session_id: str, body: MessagesIn) -> Json:
    """Store messages without calling a model: all of them or none."""
    if request.user_grant:  # Their summaries are paid for.
        await request.services.allowances.check_quota(request.grant)
    views = await request.services.turns.append(
        request.caller.tenant,
        session_id,
        await request.offload(lambda: [message.to_new() for message in body.messages]),
        expected_seq=body.expected_seq,
        idempotency=request.idempotency(session_id),
    )
    page = page_of(views, Paging(len(views)))
    page.status_code = 201
    return page


@router.get("", response_model=Page[MessageOut], openapi_extra=open_to_users())
async def list_messages(request: ApiRequest, session_id: str, paging: OldestFirst) -> Json:
    """`after` is a message's id, or its seq."""
    session = await request.own_session(session_id)
    place = locate(paging.after or "")
    cursor = place[1] if place else numeric_cursor(paging)
    found: list[StoredMessage] = []
    while len(found) <= paging.limit:
        page = await request.services.log.page(session, paging, cursor)
        found += (message for message in page if may_read(request.user_grant, message.role))
        if len(page) <= paging.limit:
            break
        cursor = page[-1].seq
    return page_of(await _views(request, session, found), paging)


@router.get("/{message_id}", response_model=MessageOut, openapi_extra=open_to_users())
async def read_message(request: ApiRequest, session_id: str, message_id: str) -> Json:
    session = await request.own_session(session_id)
    return Json((await _views(request, session, [await _readable_message(request, session, message_id)]))[0])


@router.patch("/{message_id}", response_model=MessageOut, openapi_extra=open_to_users("metadata"))
async def change_message(request: ApiRequest, session_id: str, message_id: str, body: MessageChange) -> Json:
    """Pin or unpin a message, or set its `metadata`, such as a rating. Forks that share it share its `metadata`."""
    services, session = request.services, await request.own_session(session_id)
    message = await _readable_message(request, session, message_id)
    labels = "metadata" in body.model_fields_set
    if labels and (await services.sessions.get(None, message.owner, even_deleted=True)).user != session.user:
        raise InvalidRequest(
            "This message came from a session that is not this user's, and others may share it.", param="metadata"
        )

    def edit(current: Session) -> dict[str, Any]:
        pins = [pin for pin in current.pins if pin.seq != message.seq]
        if body.pinned:
            if sum(pin.reason == "manual" for pin in pins) >= MAX_PINS:
                raise InvalidRequest(f"A session can have {MAX_PINS} pinned messages. Unpin one first.")
            pins.append(Pin(message.seq, "manual"))
        return {"pins": tuple(sorted(pins, key=lambda pin: pin.seq))}

    if body.pinned:
        await check_pin(services, session, message)
    if body.pinned is not None:
        session = await services.sessions.change(session, edit)
    if labels:
        message = await services.log.set_metadata(message, body.metadata)
    return Json((await _views(request, session, [message]))[0])


@router.delete("/{message_id}", response_model=Deleted, openapi_extra=open_to_users())
async def erase_message(request: ApiRequest, session_id: str, message_id: str) -> Json:
    """Erase the message here, in every fork that shares it, and from summaries, indexes and the cache."""
    session = await request.own_session(session_id)
    await request.services.eraser.erase_messages(session, [await _readable_message(request, session, message_id)])
    return Json({"id": message_id, "deleted": True})
