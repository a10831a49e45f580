"""Turns, and the prompt that a turn would send."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from starlette.responses import Response

from service.api.json_response import Json
from service.api.permissions import open_to_users
from service.api.routing import ApiRequest, make_router
from service.api.shapes import MAX_MESSAGES, MessageOut, Seq, examples
from service.api.turn_events import NativePresenter
from service.api.turn_response import TurnResponse
from service.api.turn_streams import detach_or_join
from service.conversation.errors import InvalidRequest
from service.conversation.messages import NewMessage
from service.conversation.options import Options
from service.conversation.shapes import ContentPart, ListOf, MessageIn, Name, Parts, Speaker
from service.providers.formatters import render
from service.storage.idempotency import Idempotency
from service.turns.requests import TurnRequest, split_params

router = make_router("Turns", "/v1/sessions/{session_id}")

_USER_FIELDS = ("content", "name", "messages", "expected_seq", "stream", "detach")


class TurnIn(Options):
    """Other fields, such as `temperature`, `tool_choice` and `response_format`, go to the provider as they are."""

    model_config = ConfigDict(extra="allow") | examples({"content": "Where is my order?"})

    content: str | Parts[ContentPart] | None = Field(None, description="The user's message.")
    name: Speaker | None = Field(None, description="Who wrote `content`.")
    messages: ListOf[MessageIn] | None = Field(
        None, max_length=MAX_MESSAGES, description="In place of `content`: tool results, or several messages."
    )
    background: str | None = Field(None, description="Text for this turn alone. It is never stored.")
    expected_seq: Seq | None = Field(None, description="A 409 unless this is the session's last message.")
    user: Name | None = Field(None, description="Becomes the session's, if it has none. The provider gets it too.")
    stream: bool = False
    detach: bool = Field(False, description="With `stream`: run to the end whatever becomes of the connection.")
    model: Name | None = Field(None, description="For this turn alone.")
    system: str | None = Field(None, description="For this turn alone.")
    tools: ListOf[dict[str, Any]] | None = None

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        if self.content is not None and self.messages is not None:
            raise ValueError("give `content` or `messages`, not both")
        if self.content in ("", []):
            raise ValueError("`content` is empty")
        if self.detach and not self.stream:
            raise ValueError("`detach` needs `stream`")
        return self

    def to_request(self, idempotency: Idempotency | None = None) -> TurnRequest:
        new = [message.to_new() for message in self.messages or ()]
        if self.content is not None:
            said: dict[str, Any] = {"content": self.content}
            if self.name is not None or not isinstance(self.content, str):
                said = self.model_dump(include={"content", "name"}, exclude_unset=True, exclude_none=True)
            new = [NewMessage({"role": "user", **said})]
        params, output_cap = split_params((self.model_extra or {}) | {"tools": self.tools or None, "user": self.user})
        return TurnRequest(
            messages=new,
            params=params,
            output_cap=output_cap,
            model=self.model,
            system=self.system,
            background=self.background or None,
            options=self.layer(),
            user=self.user,
            expected_seq=self.expected_seq,
            idempotency=idempotency,
        )


class ContextIn(TurnIn):
    format: Literal["openai", "alternating", "sharegpt", "anthropic"] | None = Field(
        None, description="The shape of the messages. By default, as the session's provider gets them."
    )


class TurnOut(BaseModel):
    session_id: str
    model: str
    message: MessageOut
    finish_reason: str
    usage: dict[str, Any]
    logprobs: list[dict[str, Any]] | None
    cache: dict[str, Any]
    early_stop: dict[str, Any] | None
    fallback: dict[str, Any] | None = Field(
        None, description="If a fallback replied: the model asked for, and why not."
    )
    context: dict[str, Any] = Field(description="The budget, and what the prompt kept, recalled and left out.")


class ContextOut(BaseModel):
    messages: list[dict[str, Any]]
    system: Any = Field(None, description="In Anthropic's shape only.")
    prompt_tokens: int
    context: dict[str, Any]


@router.post(
    "/turns",
    response_model=TurnOut,
    responses={200: {"content": {"text/event-stream": {}}}},
    openapi_extra=open_to_users(*_USER_FIELDS),
)
async def take_turn(request: ApiRequest, session_id: str, body: TurnIn) -> Response:
    """Send the new message and get the reply. Both are stored, or neither. An `Idempotency-Key` makes a retry safe.

    With `stream`, the answer is `delta` events and then one `done` or `error` event. With `detach` too, each has
    an id, from which `/stream` resumes.
    """
    if body.content is None and body.messages is None:
        raise InvalidRequest("A turn needs `content` or `messages`.", param="content")
    turn = await request.offload(lambda: body.to_request(request.idempotency(session_id)))
    run = partial(request.services.turns.run, request.caller)
    if not body.detach:
        return TurnResponse(request, partial(run, session_id, turn), NativePresenter(), stream=body.stream)
    turn = replace(turn, stream_id=(stream_id := request.running.new_stream_id()))
    return await detach_or_join(request, session_id, turn.idempotency, stream_id, partial(run, session_id, turn))


@router.post(
    "/context", response_model=ContextOut, openapi_extra=open_to_users(*_USER_FIELDS, "format", permission="system")
)
async def preview_context(request: ApiRequest, session_id: str, body: ContextIn | None = None) -> Json:
    """The prompt that this turn would send. It stores nothing, and calls no chat model."""
    body = body or ContextIn()
    turn = await request.offload(body.to_request)
    draft = await request.services.composer.compose(await request.own_session(session_id), turn)
    prompt = draft.prompt
    shaped = render(body.format, prompt.messages) if body.format else {"messages": draft.model.format(prompt.messages)}
    return Json(shaped | {"prompt_tokens": prompt.tokens, "context": prompt.report})
