"""The items of Responses and Conversations, read as messages."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Discriminator, Tag, TypeAdapter, model_validator

from service.conversation.messages import Message, NewMessage
from service.turns.tool_calls import joined_reply


def only_types(what: str, *supported: str) -> BeforeValidator:
    """Refuses by name any other `type` of OpenAI's."""

    def check(given: Any) -> Any:
        kind = given.get("type") if isinstance(given, dict) else None
        if isinstance(kind, str) and kind not in supported:
            raise ValueError(f"{what} of type `{kind[:100]}` is not supported; use {', '.join(supported)}")
        return given

    return BeforeValidator(check)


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


Content = str | list[Annotated[PartIn, only_types("content", *_PART_NEEDS)]]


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

    def to_chat(self) -> Message:
        return {"role": self.role, "content": _chat_content(self.content)}


class CallItem(BaseModel):
    type: Literal["function_call"]
    id: str | None = None
    call_id: str
    name: str
    arguments: str

    def to_chat(self) -> Message:
        call = {"id": self.call_id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}
        return {"role": "assistant", "content": None, "tool_calls": [call]}


class OutputItem(BaseModel):
    type: Literal["function_call_output"]
    id: str | None = None
    call_id: str
    output: Content

    def to_chat(self) -> Message:
        return {"role": "tool", "tool_call_id": self.call_id, "content": _chat_content(self.output)}


def kind_of(entry: Any) -> Any:
    if not isinstance(entry, dict):
        return "message"
    return entry.get("type") or ("item_reference" if entry.keys() <= {"id", "type"} else "message")


Item = MessageItem | CallItem | OutputItem
ItemIn = Annotated[
    Annotated[MessageItem, Tag("[message]")]
    | Annotated[CallItem, Tag("[function_call]")]
    | Annotated[OutputItem, Tag("[function_call_output]")],
    # An error's path leaves out steps in brackets.
    Discriminator(
        lambda entry: f"[{kind_of(entry)}]",
        custom_error_type="item_type",
        custom_error_message="an item needs a `role` or a `type`",
    ),
    only_types("an item", "message", "function_call", "function_call_output"),
]
ITEMS = TypeAdapter[list[Item]](list[ItemIn])


def to_messages(items: Sequence[Item]) -> list[NewMessage]:
    """The text and calls of one reply are one message again, as the model wrote them."""
    bodies: list[Message] = []
    for body in (item.to_chat() for item in items):
        if bodies and (joined := joined_reply(bodies[-1], body)):
            bodies[-1] = joined
        else:
            bodies.append(body)
    return [NewMessage(body) for body in bodies]
