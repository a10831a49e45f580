"""The items of Responses and Conversations, read as messages."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import BaseModel, Discriminator, PrivateAttr, Tag, TypeAdapter, model_validator

from service.api.openai.responses.items_out import DECLARED, SHOWN_AS, SOURCE
from service.api.openai.responses.reasoning import reasoning_fields
from service.api.openai.responses.tools import (
    TOOL_SEARCH,
    Toolbox,
    ToolIn,
    custom_arguments,
    declaration,
    function_name,
)
from service.api.openai.responses.unions import only_types
from service.context.tool_calls import join_reply, reply_runs
from service.conversation.messages import PRIVATE_FIELD, Message, NewMessage
from service.conversation.shapes import ListOf, Parts

MODEL_ITEMS = frozenset({"reasoning", "function_call", "custom_tool_call", "tool_search_call"})
"""The types that only a model writes."""
TOOL_ITEMS = frozenset({"additional_tools", "tool_search_output"})
"""The types that add `tools` to the request's."""

_PART_NEEDS = {
    "input_text": "text",
    "output_text": "text",
    "text": "text",
    "refusal": "refusal",
    "input_image": "image_url",
    "input_file": "file_data",
}


class PartIn(BaseModel):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    detail: Literal["low", "high", "auto", "original"] | None = None
    file_data: str | None = None
    filename: str | None = None

    @model_validator(mode="after")
    def _has_its_content(self) -> Self:
        if getattr(self, needed := _PART_NEEDS[self.type]) is None:
            files = "" if needed in ("text", "refusal") else "; `file_id` and `file_url` are not supported"
            raise ValueError(f"a part of type `{self.type}` needs `{needed}`{files}")
        return self

    def to_chat(self) -> dict[str, Any]:
        if self.type == "input_image":
            detail = {"detail": self.detail} if self.detail not in (None, "auto") else {}
            return {"type": "image_url", "image_url": {"url": self.image_url, **detail}}
        if self.type == "input_file":
            return {"type": "file", "file": self.model_dump(include={"file_data", "filename"}, exclude_none=True)}
        return {"type": "text", "text": self.refusal if self.type == "refusal" else self.text}


Content = str | Parts[Annotated[PartIn, only_types("content", *_PART_NEEDS)]]


def _chat_content(content: Content) -> str | list[dict[str, Any]]:
    """Plain text stays a string, which every provider takes."""
    if isinstance(content, str):
        return content
    parts = [part.to_chat() for part in content]
    return parts if len(parts) > 1 or (parts and "text" not in parts[0]) else "".join(part["text"] for part in parts)


class MessageItem(BaseModel):
    type: Literal["message"] | None = None
    id: str | None = None
    role: Literal["user", "assistant", "system", "developer"]
    content: Content
    phase: str | None = None

    def to_chat(self) -> Message:
        phase = {"phase": self.phase} if self.phase and self.role == "assistant" else {}
        return {"role": self.role, "content": _chat_content(self.content), **phase}


class ReasoningPart(BaseModel):
    text: str = ""


class ReasoningItem(BaseModel):
    type: Literal["reasoning"]
    id: str | None = None
    summary: Parts[ReasoningPart] | None = None
    content: Parts[ReasoningPart] | None = None
    encrypted_content: str | None = None
    _fields: Message = PrivateAttr()

    @model_validator(mode="after")
    def _decode(self) -> Self:
        text = "\n\n".join(part.text for part in self.content or self.summary or ())
        self._fields = reasoning_fields(self.encrypted_content, text)
        return self

    def to_chat(self) -> Message:
        """Empty where it holds nothing that a model could read."""
        return self._fields and {"role": "assistant", "content": None, **self._fields}


class _Call(BaseModel):
    id: str | None = None
    call_id: str
    namespace: str | None = None

    def _as_reply(self, kind: str, name: str, arguments: str) -> Message:
        function = {"name": function_name(name, self.namespace), "arguments": arguments}
        call = {"id": self.call_id, "type": "function", "function": function}
        declared = declaration(kind, name, self.namespace)
        private = {PRIVATE_FIELD: {DECLARED: {function["name"]: declared}}} if declared else {}
        return {"role": "assistant", "content": None, "tool_calls": [call], **private}


class FunctionCallItem(_Call):
    type: Literal["function_call"]
    name: str
    arguments: str

    def to_chat(self) -> Message:
        return self._as_reply("function", self.name, self.arguments)


class CustomCallItem(_Call):
    type: Literal["custom_tool_call"]
    name: str
    input: str

    def to_chat(self) -> Message:
        return self._as_reply("custom", self.name, custom_arguments(self.input))


class SearchCallItem(_Call):
    type: Literal["tool_search_call"]
    arguments: dict[str, Any]

    def to_chat(self) -> Message:
        return self._as_reply(TOOL_SEARCH, TOOL_SEARCH, orjson.dumps(self.arguments).decode())


class OutputItem(BaseModel):
    type: Literal["function_call_output", "custom_tool_call_output"]
    id: str | None = None
    call_id: str
    output: Content

    def to_chat(self) -> Message:
        private = {} if self.type == "function_call_output" else {PRIVATE_FIELD: {SHOWN_AS: {"type": self.type}}}
        return {"role": "tool", "tool_call_id": self.call_id, "content": _chat_content(self.output), **private}


class ToolsItem(BaseModel):
    """Tools for the model to use from here on. They join the request's own."""

    type: Literal["additional_tools", "tool_search_output"]
    id: str | None = None
    call_id: str | None = None
    tools: ListOf[ToolIn]

    def to_chat(self) -> Message:
        """Empty where it answers no call."""
        if self.call_id is None:
            return {}
        found = Toolbox()
        found.add(self.tools)
        content = f"Tools now available: {', '.join(found.functions) or 'none'}."
        return {"role": "tool", "tool_call_id": self.call_id, "content": content}


def kind_of(entry: Any) -> str:
    """The type of an entry that has not been validated."""
    if not isinstance(entry, dict):
        return "message"
    return str(entry.get("type") or ("item_reference" if entry.keys() <= {"id", "type"} else "message"))


Item = MessageItem | ReasoningItem | FunctionCallItem | CustomCallItem | SearchCallItem | OutputItem | ToolsItem
_TAGS = {
    "message": "[message]",
    "reasoning": "[reasoning]",
    "function_call": "[function call]",
    "custom_tool_call": "[custom call]",
    "tool_search_call": "[search call]",
    **dict.fromkeys(("function_call_output", "custom_tool_call_output"), "[output]"),
    **dict.fromkeys(sorted(TOOL_ITEMS), "[tools]"),
}
"""An error's path leaves out steps in brackets."""
ItemIn = Annotated[
    Annotated[MessageItem, Tag("[message]")]
    | Annotated[ReasoningItem, Tag("[reasoning]")]
    | Annotated[FunctionCallItem, Tag("[function call]")]
    | Annotated[CustomCallItem, Tag("[custom call]")]
    | Annotated[SearchCallItem, Tag("[search call]")]
    | Annotated[OutputItem, Tag("[output]")]
    | Annotated[ToolsItem, Tag("[tools]")],
    Discriminator(
        lambda entry: _TAGS.get(kind_of(entry)),
        custom_error_type="item_type",
        custom_error_message="an item needs a `role` or a `type`",
    ),
    only_types("an item", *_TAGS),
]
ITEMS = TypeAdapter[list[Item]](ListOf[ItemIn])


def with_private(body: Message, **fields: Any) -> Message:
    return body | {PRIVATE_FIELD: body.get(PRIVATE_FIELD, {}) | fields}


def message_of(item: Item, copied: Collection[str]) -> Message:
    """Empty where the item makes no message. `copied` has the ids of the items that were given by reference."""
    body = item.to_chat()
    return with_private(body, **{SOURCE: item.id}) if body and item.id in copied else body


def to_messages(items: Sequence[Item], copied: Collection[str]) -> list[NewMessage]:
    """The reasoning, text and calls of one reply are one message again, as the model wrote them."""
    bodies = [body for item in items if (body := message_of(item, copied))]
    for run in reversed(list(reply_runs(bodies))):
        bodies[run] = [join_reply(bodies[run])]
    return [NewMessage(body) for body in bodies]
