"""A session's messages: append, list, pin and erase."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, OldestFirst, Page, make_router, numeric_cursor, page_of
from service.api.shapes import MAX_MESSAGES, Deleted, MessageOut, Seq, examples, public
from service.conversation.errors import InvalidRequest
from service.conversation.messages import StoredMessage, locate
from service.conversation.sessions import MAX_PINS, Pin, Session
from service.conversation.shapes import ClosedShape, ListOf, MessageIn
from service.storage.paging import Paging
from service.turns.counting import recounted

router = make_router("Messages", "/v1/sessions/{session_id}/messages")


class MessagesIn(ClosedShape):
    model_config = examples({"messages": [{"role": "user", "content": "My order number is 48213."}]})

    messages: ListOf[MessageIn] = Field(min_length=1, max_length=MAX_MESSAGES)
    expected_seq: Seq | None = Field(None, description="A 409 unless this is the session's last message.")


class PinIn(ClosedShape):
    model_config = examples({"pinned": True})

    pinned: bool


async def _views(request: ApiRequest, session: Session, messages: Sequence[StoredMessage]) -> list[dict[str, Any]]:
    pinned = {pin.seq for pin in session.pins}
    counted = await recounted(messages, await request.services.models.counter(session.model))
    return [public(message.view()) | {"pinned": message.seq in pinned} for message in counted]


@router.post("", status_code=201, response_model=Page[MessageOut])
async def append_messages(request: ApiRequest, session_id: str, body: MessagesIn) -> Json:
    """Store messages without calling a model: all of them or none."""
    views = await request.services.turns.append(
        request.caller.tenant,
        session_id,
        [message.to_new() for message in body.messages],
        expected_seq=body.expected_seq,
        idempotency=request.idempotency(session_id),
    )
    page = page_of(views, Paging(len(views)))
    page.status_code = 201
    return page


@router.get("", response_model=Page[MessageOut])
async def list_messages(request: ApiRequest, session_id: str, paging: OldestFirst) -> Json:
    """`after` is a message's id, or its seq."""
    session = await request.own_session(session_id)
    place = locate(paging.after or "")
    found = await request.services.log.page(session, paging, place[1] if place else numeric_cursor(paging))
    return page_of(await _views(request, session, found), paging)


@router.get("/{message_id}", response_model=MessageOut)
async def read_message(request: ApiRequest, session_id: str, message_id: str) -> Json:
    session = await request.own_session(session_id)
    return Json((await _views(request, session, [await request.services.log.get(session, message_id)]))[0])


@router.patch("/{message_id}", response_model=MessageOut)
async def pin_message(request: ApiRequest, session_id: str, message_id: str, body: PinIn) -> Json:
    """A pinned message is in every prompt."""
    session = await request.own_session(session_id)
    message = await request.services.log.get(session, message_id)

    def edit(current: Session) -> dict[str, Any]:
        pins = [pin for pin in current.pins if pin.seq != message.seq]
        if body.pinned:
            if sum(pin.reason == "manual" for pin in pins) >= MAX_PINS:
                raise InvalidRequest(f"A session can have {MAX_PINS} pinned messages. Unpin one first.")
            pins.append(Pin(message.seq, "manual"))
        return {"pins": tuple(sorted(pins, key=lambda pin: pin.seq))}

    return Json((await _views(request, await request.services.sessions.change(session, edit), [message]))[0])


@router.delete("/{message_id}", response_model=Deleted)
async def erase_message(request: ApiRequest, session_id: str, message_id: str) -> Json:
    """Erase the message here, in every fork that shares it, and from summaries, indexes and the cache."""
    session = await request.own_session(session_id)
    await request.services.eraser.erase_messages(session, [await request.services.log.get(session, message_id)])
    return Json({"id": message_id, "deleted": True})
