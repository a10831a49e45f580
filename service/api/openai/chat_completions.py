"""OpenAI's Chat Completions: on a named session, or on a whole history that the client sends each time."""

import time
from dataclasses import replace
from typing import Annotated, Any, Literal

import orjson
from pydantic import BaseModel, Field, SkipValidation, TypeAdapter

from service.api.json_response import Json
from service.api.openai.common import (
    EVENT_STREAM,
    NO_OPTIONS,
    Report,
    ReportingPresenter,
    TurnOptions,
    User,
    checked,
    count_instructions,
    report_of,
    role_of,
    unknown_model_as_404,
    written_at,
)
from service.api.routing import ApiRequest, make_router, session_id_of
from service.api.shapes import examples
from service.api.turn_response import TurnResponse, sse
from service.conversation.messages import NewMessage, body_of, text_of
from service.conversation.replies import Chunk
from service.conversation.shapes import ListOf, MessageIn, Name, OpenShape
from service.histories.overlap import without_held
from service.histories.recognition import Resent
from service.turns.requests import Answer, Listener, Opening, TurnRequest, split_params

router = make_router("OpenAI: Chat Completions", "/v1")

_MESSAGES = TypeAdapter(ListOf[MessageIn])
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter", "function_call")
_SESSION_HEADER = {
    "name": "X-Session-Id",
    "in": "header",
    "schema": {"type": "string"},
    "description": "A session to continue. Of `messages`, only what it lacks is added.",
}


class StreamOptions(OpenShape):
    include_usage: bool | None = None


class ChatIn(OpenShape):
    """Other fields, such as `temperature`, `tool_choice` and `response_format`, go to the provider as they are."""

    model_config = examples({"messages": [{"role": "user", "content": "Where is my order?"}]})

    messages: Annotated[list[SkipValidation[MessageIn]], Field(min_length=1)]
    model: Name | None = Field(None, description="By default, the session's or the server's.")
    tools: ListOf[dict[str, Any]] | None = None
    store: bool | None = Field(None, description="False keeps nothing but the usage. The provider gets it too.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: User = None
    safety_identifier: User = None
    longtalk: TurnOptions | None = None

    def read(self, start: int, end: int | None = None) -> list[NewMessage]:
        return [message.to_new() for message in checked(_MESSAGES, self.messages, "messages", start, end)]

    def to_request(self, system: str | None) -> TurnRequest:
        """All but the messages."""
        own = {"tools": self.tools, "user": self.user, "safety_identifier": self.safety_identifier}
        given = {name: value for name, value in own.items() if value} | {"store": self.store}
        params, output_cap = split_params((self.model_extra or {}) | given)
        turn = (self.longtalk or NO_OPTIONS).to_request(
            self.model, self.user or self.safety_identifier, params, output_cap
        )
        return replace(turn, system=system)

    @property
    def stores(self) -> bool:
        return (self.longtalk or NO_OPTIONS).stores(self.store)


class Choice(BaseModel):
    index: int
    message: dict[str, Any]
    logprobs: dict[str, Any] | None
    finish_reason: str


class ChatOut(BaseModel):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[Choice]
    usage: dict[str, Any]
    longtalk: Report


class _Chat(ReportingPresenter):
    def __init__(self, *, include_usage: bool, stored: bool) -> None:
        self.stored = stored
        self._include_usage = include_usage
        self._frame = b""

    def begin(self, opening: Opening) -> None:
        super().begin(opening)
        name = f"chatcmpl-{opening.session_id.removeprefix('sess_')}-{opening.seq}"
        self._head = {"id": name, "created": int(time.time()), "model": opening.model}

    def plain(self, answer: Answer) -> Json:
        message = {"refusal": None} | body_of(answer["message"])
        choice = {"index": 0, "message": message, "logprobs": _logprobs(answer["logprobs"])}
        choices = [choice | {"finish_reason": _finish_reason(answer)}]
        body = {
            "object": "chat.completion",
            "choices": choices,
            "usage": _usage(answer),
            "longtalk": report_of(answer, stored=self.stored),
        }
        return self.reported(self._head | {"created": written_at(answer)} | body, answer)

    def deltas(self, chunks: list[Chunk]) -> bytes:
        events = [self._first()]
        for chunk in chunks:
            delta = chunk.delta
            if "role" in delta:  # Clients join the strings of all deltas.
                delta = {field: value for field, value in delta.items() if field != "role"}
            if chunk.logprobs or any(delta.values()):
                events.append(self._frame % (orjson.dumps(delta), orjson.dumps(_logprobs(chunk.logprobs))))
        return b"".join(events)

    def done(self, answer: Answer) -> bytes:
        first = self._first()
        choice = {"index": 0, "delta": {}, "logprobs": None, "finish_reason": _finish_reason(answer)}
        last = self._event(choices=[choice], longtalk=report_of(answer, stored=self.stored))
        usage = self._event(choices=[], usage=_usage(answer)) if self._include_usage else b""
        return first + last + usage + b"data: [DONE]\n\n"

    def failed(self, body: dict[str, Any]) -> bytes:
        return sse(None, body)

    def _first(self) -> bytes:
        """The role's chunk, once. All that is the same in every chunk is encoded here."""
        if self._frame:
            return b""
        head = self._event().removesuffix(b"}\n\n").replace(b"%", b"%%")
        self._frame = head + b',"choices":[{"index":0,"delta":%b,"logprobs":%b,"finish_reason":null}]}\n\n'
        return self._frame % (b'{"role":"assistant","content":""}', b"null")

    def _event(self, **fields: Any) -> bytes:
        return sse(None, self._head | {"object": "chat.completion.chunk"} | fields)


def _logprobs(logprobs: list[dict[str, Any]] | None) -> dict[str, Any] | None:
    return {"content": logprobs, "refusal": None} if logprobs else None


def _finish_reason(answer: Answer) -> str:
    """Typed clients refuse a reason that OpenAI does not give."""
    return answer["finish_reason"] if answer["finish_reason"] in _FINISH_REASONS else "stop"


def _usage(answer: Answer) -> dict[str, Any]:
    return {name: value for name, value in answer["usage"].items() if name != "estimated"}


async def _answer(request: ApiRequest, body: ChatIn, listener: Listener) -> Answer:
    services, caller = request.services, request.caller
    start = count_instructions(body.messages)
    opening = await request.offload(lambda: body.read(0, start)) if start else []
    system = "\n\n".join(text_of(message.body) for message in opening) if start else None
    turn = body.to_request(system)

    if session_id := session_id_of(request.headers.get("x-session-id", "")):
        messages = await request.offload(lambda: body.read(start))
        turn = replace(turn, messages=messages, idempotency=request.idempotency(session_id))
        return await _on_session(request, session_id, turn, listener, stores=body.stores)

    (body.longtalk or NO_OPTIONS).check_unnamed()
    dialogue = body.messages[start:]
    last_reply = next((at for at in reversed(range(len(dialogue))) if role_of(dialogue[at]) == "assistant"), 0)
    resent = Resent("chat", dialogue, last_reply, lambda at: body.read(start + at))
    model = await services.models.name(body.model)
    turn = replace(turn, model=model, system=system or "", idempotency=request.idempotency("chat"))
    if not body.stores:
        async with services.histories.borrow(caller, "chat", resent, turn) as borrowed:
            return await services.turns.run_unstored(caller, *borrowed, listener)

    async def take_turn() -> Answer:
        async with services.histories.hold(caller, "chat", resent, turn) as held:
            answered = await services.turns.answer(caller, held.lease, held.request, listener)
            return await services.turns.commit(held.lease, answered, *held.insert_checkpoints(answered.messages))

    return await services.turns.once(turn.idempotency, listener, take_turn)


async def _on_session(
    request: ApiRequest, session_id: str, turn: TurnRequest, listener: Listener, *, stores: bool
) -> Answer:
    caller, turns, log = request.caller, request.services.turns, request.services.log
    if not stores:
        session = await request.own_session(session_id)
        return await turns.run_unstored(caller, session, await without_held(log, session, turn), listener)
    async with turns.leases.hold(caller.tenant, session_id) as lease:

        async def take_turn() -> Answer:
            new = await without_held(log, lease.session, turn)
            return await turns.commit(lease, await turns.answer(caller, lease, new, listener))

        return await turns.once(turn.idempotency, listener, take_turn)


@router.post(
    "/chat/completions", response_model=ChatOut, responses=EVENT_STREAM, openapi_extra={"parameters": [_SESSION_HEADER]}
)
async def create_chat_completion(request: ApiRequest, body: ChatIn) -> TurnResponse:
    """Send the whole history, and it is fitted to the budget; or send `X-Session-Id` and only the new messages."""

    async def run(listener: Listener) -> Answer:
        with unknown_model_as_404():
            return await _answer(request, body, listener)

    presenter = _Chat(include_usage=bool(body.stream_options and body.stream_options.include_usage), stored=body.stores)
    return TurnResponse(request, run, presenter, stream=bool(body.stream))
