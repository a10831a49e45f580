"""The tools of a Responses request, as the plain functions that every provider takes.

A namespace becomes a prefix of the name, and a custom tool a function of one string. A reply keeps what its calls were
declared as, so that it reads the same wherever it is shown.
"""

import hashlib
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import Field, model_validator

from service.api.openai.responses.items_out import DECLARED
from service.api.openai.responses.unions import only_types
from service.conversation.errors import InvalidRequest
from service.conversation.messages import PRIVATE_FIELD, Message, calls_of
from service.conversation.shapes import ListOf, OpenShape

LONGEST_NAME = 64
"""Characters, as OpenAI and Anthropic allow for a function."""
DEFAULT_NAMESPACE = "functions"
TOOL_SEARCH = "tool_search"

_ONE_STRING = {
    "type": "object",
    "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
    "required": ["input"],
    "additionalProperties": False,
}


class Grammar(OpenShape):
    type: str
    syntax: str | None = None
    definition: str | None = None


class ClientTool(OpenShape):
    """A tool that the client runs."""

    type: Literal["function", "custom", "tool_search"]
    name: str = Field("", description="Needed, except for `tool_search`.")
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    format: Grammar | None = None
    execution: Literal["client"] | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.type == TOOL_SEARCH and not self.execution:
            raise ValueError('a tool of type `tool_search` is supported only with `execution: "client"`')
        if self.type != TOOL_SEARCH and not self.name:
            raise ValueError(f"a tool of type `{self.type}` needs `name`")
        return self

    def to_function(self, name: str, preface: str | None) -> dict[str, Any]:
        grammar = None
        if self.format and self.format.definition:
            grammar = f"`input` must follow this {self.format.syntax} grammar:\n{self.format.definition}"
        function = {
            "name": name,
            "description": "\n\n".join(filter(None, (preface, self.description, grammar))) or None,
            "parameters": _ONE_STRING if self.type == "custom" else self.parameters,
            "strict": self.strict,
        }
        return {"type": "function", "function": {key: value for key, value in function.items() if value is not None}}


class Namespace(OpenShape):
    type: Literal["namespace"]
    name: str
    description: str | None = None
    tools: ListOf[Annotated[ClientTool, only_types("a tool", "function", "custom")]]


class UnaskedSearch(OpenShape):
    """The web search that Codex adds to every request. It is left out, and named in `longtalk.ignored`."""

    type: Literal["web_search"]

    @model_validator(mode="after")
    def _is_unasked(self) -> Self:
        if "external_web_access" not in (self.model_extra or {}):
            raise ValueError("a tool of type `web_search` is not supported: Longtalk hosts no tools")
        return self


Tool = ClientTool | Namespace | UnaskedSearch
ToolIn = Annotated[
    Annotated[Tool, Field(discriminator="type")],
    only_types("a tool", "function", "custom", "namespace", TOOL_SEARCH, unlisted=("web_search",)),
]


def function_name(name: str, namespace: str | None) -> str:
    """What the provider knows a tool by."""
    if namespace in (None, "", DEFAULT_NAMESPACE):
        return name
    whole = f"{namespace}__{name}"
    if len(whole) <= LONGEST_NAME:
        return whole
    digest = hashlib.sha256(whole.encode()).hexdigest()[:8]
    return f"{digest}_{whole[len(digest) + 1 - LONGEST_NAME :]}"


def declaration(kind: str, name: str, namespace: str | None) -> dict[str, str] | None:
    """What a call's item must say, where its function's name does not."""
    if kind == "function" and not namespace:
        return None
    return {"type": kind, "name": name} | ({"namespace": namespace} if namespace else {})


def custom_arguments(text: str) -> str:
    return orjson.dumps({"input": text}).decode()


class Toolbox:
    """The functions that stand for a request's tools."""

    def __init__(self) -> None:
        self.functions: dict[str, dict[str, Any]] = {}
        self.declared: dict[str, dict[str, str]] = {}
        self.left_out: list[str] = []

    def add(self, tools: Iterable[Tool]) -> None:
        for tool in tools:
            if isinstance(tool, UnaskedSearch):
                self.left_out.append(f"tools.{tool.type}")
            elif isinstance(tool, Namespace):
                for at, member in enumerate(tool.tools):
                    self._add(member, tool.name, None if at else tool.description)
            else:
                self._add(tool, None, None)

    def annotated(self, reply: Message) -> Message:
        """The reply, with what its calls were declared as."""
        called = {call.name: self.declared[call.name] for call in calls_of(reply) if call.name in self.declared}
        return reply | {PRIVATE_FIELD: {DECLARED: called}} if called else reply

    def _add(self, tool: ClientTool, namespace: str | None, preface: str | None) -> None:
        name = function_name(tool.name or TOOL_SEARCH, namespace)
        declared = declaration(tool.type, tool.name or TOOL_SEARCH, namespace)
        if name in self.functions and self.declared.get(name) != declared:
            raise InvalidRequest(f"Two tools would both be called `{name[:100]}`. Rename one.", param="tools")
        self.functions[name] = tool.to_function(name, preface)
        if declared:
            self.declared[name] = declared
