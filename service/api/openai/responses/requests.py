"""A request to the Responses routes, and its parameters as Chat Completions names them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, SkipValidation, StrictInt

from service.api.openai.common import NO_OPTIONS, Labels, TurnOptions, User
from service.api.openai.responses.items_in import ItemIn
from service.api.openai.responses.tools import Toolbox, ToolIn, function_name
from service.api.openai.responses.unions import only_types
from service.api.shapes import examples
from service.conversation.errors import InvalidRequest
from service.conversation.shapes import ListOf, Name, OpenShape
from service.turns.requests import TurnRequest

_LOGPROBS = "message.output_text.logprobs"
_SAME_NAMES = {
    "temperature",
    "top_p",
    "top_logprobs",
    "presence_penalty",
    "frequency_penalty",
    "user",
    "safety_identifier",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_retention",
}
_PASSED = frozenset(
    {"seed", "stop", "logit_bias", "top_k", "min_p", "repetition_penalty"}
    | {"thinking", "enable_thinking", "thinking_budget", "chat_template_kwargs"}
)
"""Not OpenAI's, but they shape the reply at the providers that have them."""
_REFUSED = {
    "prompt": "Longtalk stores no prompt templates; send `instructions`",
    "moderation": "Longtalk does not moderate",
    "messages": "send `input`",
    "functions": "send `tools`",
    "max_tokens": "send `max_output_tokens`",
    "max_completion_tokens": "send `max_output_tokens`",
    "response_format": "send `text.format`",
    "reasoning_effort": "send `reasoning.effort`",
}
"""To ignore one of these would change the result."""
MOST_IGNORED = 50
"""Names in `longtalk.ignored`; no real client sends so many unknown fields."""
_ECHOED = _SAME_NAMES | {"instructions", "previous_response_id", "max_output_tokens", "max_tool_calls", "metadata"}
_ECHOED |= {"reasoning", "text", "tools", "tool_choice", "parallel_tool_calls", "store", "background"}
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("instructions", "previous_response_id", "max_output_tokens", "max_tool_calls", "reasoning")),
    **dict.fromkeys(("safety_identifier", "prompt_cache_key")),
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_logprobs": 0,
    "metadata": {},
    "text": {},
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "auto",
    "service_tier": "default",
    "background": False,
    "store": True,
}
ALWAYS_RECORDED = ("temperature", "top_p")
"""A stored response that lacks these was first shown with nulls, and reads back so."""
_FUNCTION_DEFAULTS = dict.fromkeys(("description", "parameters", "strict"))


class NamedChoice(BaseModel):
    type: Literal["function", "custom"]
    name: str
    namespace: str | None = None


class AllowedChoice(BaseModel):
    type: Literal["allowed_tools"]
    mode: Literal["none", "auto", "required"] = "auto"
    tools: ListOf[Annotated[NamedChoice, only_types("an allowed tool", "function", "custom")]]


class TextFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    name: str | None = None
    description: str | None = None
    json_schema: dict[str, Any] | None = Field(None, alias="schema")
    strict: bool | None = None


class Text(BaseModel):
    format: TextFormat | None = None
    verbosity: str | None = None


class Reasoning(BaseModel):
    effort: str | None = None
    summary: Literal["auto", "concise", "detailed", "none"] | None = Field(
        None, description="For providers that summarise their reasoning. Others show it whole, or not at all."
    )
    mode: Literal["standard"] | None = None


class CacheHints(BaseModel):
    """Longtalk places the provider's cache markers itself."""

    prewarm: Literal[False] | None = None


class ConversationName(BaseModel):
    id: Name


class ResponseIn(OpenShape):
    """Another field is ignored and named in `longtalk.ignored`, unless that would change the result."""

    model_config = examples({"input": "Where is my order?"})

    model: Name | None = Field(None, description="By default, the server's.")
    input: str | list[SkipValidation[ItemIn]] | None = None
    instructions: str | None = Field(None, description="For this response alone.")
    conversation: Name | ConversationName | None = None
    previous_response_id: Name | None = None
    store: bool | None = Field(None, description="False keeps nothing but the usage.")
    stream: bool | None = None
    stream_options: dict[str, Any] | None = Field(None, description="Events are never padded.")
    tools: ListOf[ToolIn] | None = None
    tool_choice: Annotated[
        Literal["none", "auto", "required"] | NamedChoice | AllowedChoice | None,
        only_types("a tool choice", "function", "custom", "allowed_tools"),
    ] = None
    max_tool_calls: Annotated[StrictInt, Field(ge=0, le=10**9)] | None = Field(
        None, description="It limits hosted tools, of which there are none."
    )
    parallel_tool_calls: bool | None = None
    text: Text | None = None
    reasoning: Reasoning | None = None
    max_output_tokens: Annotated[StrictInt, Field(ge=1, le=10**9)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    include: ListOf[str] | None = None
    metadata: Labels | None = None
    user: User = None
    safety_identifier: User = None
    service_tier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: CacheHints | None = None
    truncation: Literal["auto"] | None = Field(None, description="History is always fitted to the budget.")
    background: bool | None = Field(None, description="Answer at once, and run on whatever becomes of the connection.")
    longtalk: TurnOptions | None = None

    @property
    def conversation_id(self) -> str | None:
        return self.conversation.id if isinstance(self.conversation, ConversationName) else self.conversation

    @property
    def stores(self) -> bool:
        return (self.longtalk or NO_OPTIONS).stores(self.store)

    def to_request(self, toolbox: Toolbox) -> TurnRequest:
        """All but the messages and the system prompt."""
        self._check()
        options, user = self.longtalk or NO_OPTIONS, self.user or self.safety_identifier
        return options.to_request(self.model, user, self._params(toolbox), self.max_output_tokens)

    def echo(self, toolbox: Toolbox) -> dict[str, Any]:
        """What a response repeats of its request, where that is not the default, and what was `ignored` of it."""
        echo = self.model_dump(include=_ECHOED & self.model_fields_set, exclude_none=True, by_alias=True)
        echo = {name: _DEFAULTS[name] for name in ALWAYS_RECORDED} | echo
        if self.tools:
            echo["tools"] = [tool for tool in echo["tools"] if f"tools.{tool['type']}" not in toolbox.left_out]
        if not self.stores or "store" in echo:
            echo["store"] = self.stores
        if self.conversation:
            echo["conversation"] = {"id": self.conversation_id}
        unknown = (name[:100] for name, value in self._extra.items() if value is not None and name not in _PASSED)
        ignored = [*toolbox.left_out, *unknown]
        return echo | {"ignored": ignored[:MOST_IGNORED]} if ignored else echo

    @property
    def _extra(self) -> dict[str, Any]:
        return self.model_extra or {}

    def _check(self) -> None:
        for name in (name for name in _REFUSED if self._extra.get(name) is not None):
            raise InvalidRequest(
                f"`{name}` is not supported: {_REFUSED[name]}.", code="unsupported_parameter", param=name
            )
        if self.conversation and self.previous_response_id:
            raise InvalidRequest("Give `conversation` or `previous_response_id`, not both.", param="conversation")
        if not self.conversation:
            (self.longtalk or NO_OPTIONS).check_unnamed()

    def _params(self, toolbox: Toolbox) -> dict[str, Any]:
        params = {name: getattr(self, name) for name in sorted(_SAME_NAMES & self.model_fields_set)}
        params |= {name: self._extra[name] for name in sorted(_PASSED & self._extra.keys())}
        if self.top_logprobs or _LOGPROBS in (self.include or ()):
            params["logprobs"] = True
        else:
            params.pop("top_logprobs", None)  # Clients send 0 for none, which a provider refuses alone.
        params |= self._tool_params(toolbox)
        if self.text:
            params["verbosity"] = self.text.verbosity
            if (shape := self.text.format) and shape.type != "text":
                schema = shape.model_dump(exclude={"type"}, exclude_none=True, by_alias=True)
                params["response_format"] = {"type": shape.type} | (
                    {shape.type: schema} if shape.type == "json_schema" else {}
                )
        if self.reasoning:
            params["reasoning_effort"] = self.reasoning.effort
            params["reasoning_summary"] = None if self.reasoning.summary == "none" else self.reasoning.summary
        return {name: value for name, value in params.items() if value not in (None, "")}

    def _tool_params(self, toolbox: Toolbox) -> dict[str, Any]:
        functions, choice = toolbox.functions, self.tool_choice
        if toolbox.left_out and not functions:
            raise InvalidRequest("`web_search` is not supported: Longtalk hosts no tools.", param="tools")
        chosen: Any = choice
        if isinstance(choice, AllowedChoice):
            allowed = {function_name(tool.name, tool.namespace) for tool in choice.tools}
            functions, chosen = {name: functions[name] for name in functions if name in allowed}, choice.mode
        elif isinstance(choice, NamedChoice):
            chosen = {"type": "function", "function": {"name": function_name(choice.name, choice.namespace)}}
        if not functions:
            # Chat Completions refuses these where there are no tools, and Responses does not.
            return {} if chosen in ("none", "auto") else {"tool_choice": chosen}
        return {
            "tools": list(functions.values()),
            "parallel_tool_calls": self.parallel_tool_calls,
            "tool_choice": chosen,
        }


def with_defaults(echo: dict[str, Any]) -> dict[str, Any]:
    """All the fields that a response must have."""
    shown = _DEFAULTS | echo
    shown.pop("ignored", None)
    shown["tools"] = [_FUNCTION_DEFAULTS | tool if tool["type"] == "function" else tool for tool in shown["tools"]]
    shape = shown["text"].get("format", {"type": "text"})
    shape = {"description": None, "strict": False} | shape if shape["type"] == "json_schema" else shape
    shown["text"] = shown["text"] | {"format": shape}
    if (reasoning := shown["reasoning"]) is not None:
        summary = reasoning.get("summary")
        shown["reasoning"] = {"effort": reasoning.get("effort"), "summary": None if summary == "none" else summary}
    return shown
