"""OpenAI's Responses: create, count, compact, read, cancel and delete."""

import hashlib
import secrets
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel
from starlette.responses import Response

from service.api.json_response import Json
from service.api.openai.common import EVENT_STREAM
from service.api.openai.responses.answers import ResponseOut, ResponsePresenter, usage_of
from service.api.openai.responses.background import Background, read_stored, start_or_join
from service.api.openai.responses.compaction import compact
from service.api.openai.responses.conversations import adopt_conversation, hold_conversation
from service.api.openai.responses.inputs import Continuation, compaction_id, continuation
from service.api.openai.responses.item_log import insert_item_rows, page_items
from service.api.openai.responses.items_out import ItemOut, View
from service.api.openai.responses.requests import ResponseIn
from service.api.openai.responses.store import ResponseStore, StoredResponse, insert_response
from service.api.routing import ApiRequest, NewestFirst, Page, make_router, page_of, session_id_of
from service.api.shapes import Deleted
from service.api.turn_response import TurnResponse
from service.concurrency.offload import offload_if_large
from service.conversation.errors import InvalidRequest, NotFound, OverBudget
from service.conversation.messages import StoredMessage
from service.conversation.sessions import MAX_SEQ, Session, new_id
from service.histories.histories import HeldTurn
from service.storage.idempotency import Idempotency
from service.turns.requests import Answer, Listener, usage_view

router = make_router("OpenAI: Responses", "/v1")


class InputTokensOut(BaseModel):
    object: Literal["response.input_tokens"]
    input_tokens: int


class CompactedOut(BaseModel):
    id: str
    object: Literal["response.compaction"]
    created_at: int
    output: list[ItemOut]
    usage: dict[str, Any]


class ResponseDeleted(Deleted):
    object: Literal["response.deleted"]


@router.post("/responses", response_model=ResponseOut, responses=EVENT_STREAM)
async def create_response(request: ApiRequest, body: ResponseIn) -> Response:
    """Continue a `conversation`, branch from a `previous_response_id`, or send the whole history as `input`."""
    asked = request.idempotency(session_id_of(body.conversation_id) if body.conversation_id else "responses")
    # A replay must give the first answer's id.
    nonce = hashlib.sha256(asked.key.encode()).hexdigest()[:8] if asked else secrets.token_hex(4)
    going_on = await continuation(request, body)
    echo = body.echo(going_on.toolbox)
    run = partial(_answer, request, going_on, asked, nonce, echo)
    presenter = ResponsePresenter(nonce, echo, going_on.toolbox)
    if not body.background:
        return TurnResponse(request, run, presenter, stream=bool(body.stream))
    if not body.stores:
        raise InvalidRequest("A `background` response is read later, so it must be stored.", param="store")
    return await start_or_join(request, asked, run, presenter, stream=bool(body.stream))


async def _answer(
    request: ApiRequest, going_on: Continuation, asked: Idempotency | None, nonce: str, echo: View, listener: Listener
) -> Answer:
    services, caller = request.services, request.caller
    turns, history = services.turns, going_on.history
    turn = replace(going_on.turn, idempotency=asked, needs_lease=echo.get("background", False))

    async def take_turn(held: HeldTurn) -> Answer:
        session = held.lease.session
        if turn.user and going_on.read_from and going_on.read_from != session.id:
            await adopt_conversation(request, going_on.read_from, turn.user)
        answered = await turns.answer(caller, held.lease, held.request, listener)
        *asked_with, reply = answered.messages
        stored = [*asked_with, replace(reply, body=going_on.toolbox.annotated(reply.body))]
        response = StoredResponse(session.id, stored[-1].seq, stored[0].seq, going_on.system)
        row = insert_response(session.tenant, response, nonce, echo | {"logprobs": answered.answer["logprobs"]})
        rows = [row, *insert_item_rows(session, stored), *held.insert_checkpoints(stored)]
        return await turns.commit(held.lease, replace(answered, messages=stored), *rows)

    if not echo.get("store", True):
        if turn.user and going_on.read_from:
            await adopt_conversation(request, going_on.read_from, turn.user)
        async with services.histories.borrow(caller, "responses", await going_on.stored_history(request), turn) as at:
            return await turns.run_unstored(caller, *at, listener)
    if isinstance(history, str):
        async with hold_conversation(request, history) as lease:
            return await turns.once(asked, listener, partial(take_turn, HeldTurn(lease, turn)))

    async def on_its_branch() -> Answer:
        async with services.histories.hold(caller, "responses", history, turn) as held:
            return await take_turn(held)

    return await turns.once(asked, listener, on_its_branch)


@router.post("/responses/input_tokens", response_model=InputTokensOut)
async def count_input_tokens(request: ApiRequest, body: ResponseIn) -> Json:
    """The size of the prompt that this request would send. Input that cannot be made to fit is counted whole."""
    services, going_on = request.services, await continuation(request, body)
    history = await going_on.stored_history(request)
    async with services.histories.borrow(request.caller, "responses", history, going_on.turn) as (session, turn):
        try:
            tokens = (await services.composer.compose(session, turn)).prompt.tokens
        except OverBudget:
            counter = await services.models.counter(turn.model or session.model)
            system = [{"role": "system", "content": turn.system}] if turn.system else []
            messages = system + [message.body for message in (*turn.earlier, *turn.messages)]
            size = len(await request.body())
            tokens = session.history_tokens + await offload_if_large(
                size, lambda: counter.prompt(messages, turn.params)
            )
    return Json({"object": "response.input_tokens", "input_tokens": tokens})


@router.post("/responses/compact", response_model=CompactedOut)
async def compact_input(request: ApiRequest, body: ResponseIn) -> Json:
    """Store and summarise a history, and give one item that stands for it in later input."""
    if not body.stores:
        raise InvalidRequest("Compacting stores the history, so `store` cannot be false.", param="store")
    services, going_on = request.services, await continuation(request, body)
    await services.allowances.check_quota(request.grant)
    history = await going_on.stored_history(request)
    async with services.histories.branch(request.caller, "responses", history, going_on.turn) as (session, turn):
        await services.sessions.change(session, lambda _: {"system": going_on.system})
        if messages := [*turn.earlier, *turn.messages]:
            await services.turns.append(session.tenant, session.id, messages)
        usage = usage_of(usage_view(await compact(services, session)))
    name = compaction_id(replace(session, last_seq=session.last_seq + len(messages)))
    output = [{"id": name, "type": "compaction", "encrypted_content": name}]
    made = {"id": new_id("resp"), "created_at": int(session.created_at.timestamp())}
    return Json(made | {"object": "response.compaction", "output": output, "usage": usage})


@router.get("/responses/{response_id}", response_model=ResponseOut, responses=EVENT_STREAM)
async def read_response(
    request: ApiRequest,
    response_id: str,
    stream: Annotated[bool, Query(description="For a `background` response: its events.")] = False,
    starting_after: Annotated[int, Query(ge=-1, le=MAX_SEQ, description="The last `sequence_number` read.")] = -1,
) -> Response:
    if stream:
        return (await _background(request, response_id, "stream")).follow(starting_after + 1)
    try:
        return Json(await read_stored(request, response_id))
    except NotFound:
        if background := await Background.find(request, response_id):
            return Json(await background.view())
        raise


@router.post("/responses/{response_id}/cancel", response_model=ResponseOut)
async def cancel_response(request: ApiRequest, response_id: str) -> Json:
    """Stop a `background` response, and keep its text so far. One that has ended is given as it is."""
    background = await _background(request, response_id, "response_id")
    await background.cancel()
    return Json(await background.view())


@router.delete("/responses/{response_id}", response_model=ResponseDeleted)
async def erase_response(request: ApiRequest, response_id: str) -> Json:
    """Erase its input and output everywhere, later responses' history included. A conversation keeps its items."""
    if background := await Background.find(request, response_id):
        await background.cancel()
    try:
        await ResponseStore(request.services).erase(*await _own_response(request, response_id))
    except NotFound:
        if background is None or background.was_stored:
            raise
    if background:
        await background.forget()
    return Json({"id": response_id, "object": "response.deleted", "deleted": True})


@router.get("/responses/{response_id}/input_items", response_model=Page[ItemOut])
async def list_input_items(request: ApiRequest, response_id: str, paging: NewestFirst) -> Json:
    """All that came before the response's output, earlier turns included."""
    session, stored = await _own_response(request, response_id)
    first = _instructions(session, stored.system) if stored.system else None
    return page_of(await page_items(request.services, replace(session, last_seq=stored.seq - 1), paging, first), paging)


async def _background(request: ApiRequest, response_id: str, param: str) -> Background:
    if background := await Background.find(request, response_id):
        return background
    await _own_response(request, response_id)
    raise InvalidRequest("Only a response made with `background: true` can be resumed or cancelled.", param=param)


async def _own_response(request: ApiRequest, response_id: str) -> tuple[Session, StoredResponse]:
    stored = await ResponseStore(request.services).get(request.caller.tenant, response_id)
    return await request.own_session(stored.session_id), stored


def _instructions(session: Session, text: str) -> View:
    return StoredMessage(session.id, 0, {"role": "system", "content": text}, 0, "", session.created_at).view()
