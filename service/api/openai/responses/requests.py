"""A request to the Responses routes, and its parameters as Chat Completions names them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, SkipValidation, StrictInt

from service.api.openai.common import NO_OPTIONS, Labels, TurnOptions, User
from service.api.openai.responses.items_in import ItemIn, only_types
from service.api.shapes import examples
from service.conversation.errors import InvalidRequest
from service.conversation.shapes import ClosedShape, Name, OpenShape
from service.turns.requests import TurnRequest

_LOGPROBS = "message.output_text.logprobs"
# Images are always shown, and no reasoning item is ever made.
_INCLUDABLE = (_LOGPROBS, "message.input_image.image_url", "reasoning.encrypted_content")
_SAME_NAMES = {
    "temperature",
    "top_p",
    "top_logprobs",
    "user",
    "safety_identifier",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_retention",
}
_ECHOED = _SAME_NAMES | {"instructions", "previous_response_id", "max_output_tokens", "reasoning", "text", "metadata"}
_DEFAULTS: dict[str, Any] = {
    "instructions": None,
    "previous_response_id": None,
    "max_output_tokens": None,
    "temperature": None,
    "top_p": None,
    "metadata": {},
    "text": {"format": {"type": "text"}},
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "auto",
    "background": False,
    "store": True,
}


class FunctionTool(ClosedShape):
    type: Literal["function"]
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class FunctionChoice(ClosedShape):
    type: Literal["function"]
    name: str


class TextFormat(ClosedShape):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    description: str | None = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    strict: bool | None = None


class Text(ClosedShape):
    format: TextFormat | None = None
    verbosity: str | None = None


class Reasoning(ClosedShape):
    effort: str | None = None
    summary: Literal["auto"] | None = Field(None, description="No summary of the reasoning is ever made.")


class ConversationName(BaseModel):
    id: Name


class EventOptions(ClosedShape):
    include_obfuscation: Literal[False] | None = None


class ResponseIn(OpenShape):
    """Any other field is refused by name, unless it is null."""

    model_config = examples({"input": "Where is my order?"})

    model: Name | None = Field(None, description="By default, the server's.")
    input: str | list[SkipValidation[ItemIn]] | None = None
    instructions: str | None = Field(None, description="For this response alone.")
    conversation: Name | ConversationName | None = None
    previous_response_id: Name | None = None
    store: bool | None = Field(None, description="False keeps nothing but the usage.")
    stream: bool | None = None
    stream_options: EventOptions | None = None
    tools: list[Annotated[FunctionTool, only_types("a tool", "function")]] | None = None
    tool_choice: Annotated[
        Literal["none", "auto", "required"] | FunctionChoice | None, only_types("a tool choice", "function")
    ] = None
    parallel_tool_calls: bool | None = None
    text: Text | None = None
    reasoning: Reasoning | None = None
    max_output_tokens: Annotated[StrictInt, Field(ge=1, le=10**9)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    include: list[str] | None = None
    metadata: Labels | None = None
    user: User = None
    safety_identifier: User = None
    service_tier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    truncation: Literal["auto"] | None = Field(None, description="History is always fitted to the budget.")
    background: Literal[False] | None = None
    longtalk: TurnOptions | None = None

    @property
    def conversation_id(self) -> str | None:
        return self.conversation.id if isinstance(self.conversation, ConversationName) else self.conversation

    def to_request(self) -> TurnRequest:
        """All but the messages and the system prompt."""
        self._check()
        options = self.longtalk or NO_OPTIONS
        return TurnRequest(
            messages=(),
            params=self._params(),
            output_cap=self.max_output_tokens,
            model=self.model,
            background=options.background or None,
            options=options.layer() if self.longtalk else {},
            user=self.user or self.safety_identifier or None,
            expected_seq=options.expected_seq,
        )

    def echo(self) -> dict[str, Any]:
        """What a response repeats of its request, where that is not the default."""
        shown = _ECHOED | {"tools", "tool_choice", "parallel_tool_calls", "store"}
        echo = self.model_dump(include=shown & self.model_fields_set, exclude_none=True, by_alias=True)
        return echo | {"conversation": {"id": self.conversation_id}} if self.conversation else echo

    def _check(self) -> None:
        for name, value in (self.model_extra or {}).items():
            if value is not None:
                raise InvalidRequest(
                    f"`{name[:100]}` is not supported.", code="unsupported_parameter", param=name[:100]
                )
        for name in self.include or ():
            if name not in _INCLUDABLE:
                raise InvalidRequest(f"`include`: `{name[:100]}` is not supported.", param="include")
        if self.conversation and self.previous_response_id:
            raise InvalidRequest("Give `conversation` or `previous_response_id`, not both.", param="conversation")
        if not self.conversation:
            (self.longtalk or NO_OPTIONS).check_unnamed()

    def _params(self) -> dict[str, Any]:
        params = {name: getattr(self, name) for name in sorted(_SAME_NAMES & self.model_fields_set)}
        if self.top_logprobs is not None or _LOGPROBS in (self.include or ()):
            params["logprobs"] = True
        # Chat Completions refuses these two where there are no tools, and Responses does not.
        if self.tools:
            params["tools"] = [_nested(tool) for tool in self.tools]
            params["parallel_tool_calls"] = self.parallel_tool_calls
        if self.tools or self.tool_choice not in ("none", "auto"):
            choice = self.tool_choice
            params["tool_choice"] = _nested(choice) if isinstance(choice, FunctionChoice) else choice
        if self.text:
            params["verbosity"] = self.text.verbosity
            if (shape := self.text.format) and shape.type != "text":
                params["response_format"] = _nested(shape) if shape.type == "json_schema" else {"type": shape.type}
        if self.reasoning:
            params["reasoning_effort"] = self.reasoning.effort
        return {name: value for name, value in params.items() if value not in (None, "")}


def with_defaults(echo: dict[str, Any]) -> dict[str, Any]:
    return _DEFAULTS | echo


def _nested(shape: FunctionTool | FunctionChoice | TextFormat) -> dict[str, Any]:
    return {"type": shape.type, shape.type: shape.model_dump(exclude={"type"}, exclude_none=True, by_alias=True)}
