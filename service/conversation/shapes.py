"""The pydantic models that validate messages, names and metadata, on every route and in every file."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, TypeVar

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from service.conversation.messages import PRIVATE_FIELD, VIEW_FIELDS, NewMessage

T = TypeVar("T")

MAX_METADATA_BYTES = 16_384
MAX_PARTS = 2000
"""Content parts, or tool calls, in one message. Providers take a few hundred images or calls at most."""

ListOf = Annotated[list[T], Field(fail_fast=True)]
"""A list from a client. Validation stops at its first bad element, since each error costs time and memory."""
Parts = Annotated[list[T], Field(max_length=MAX_PARTS, fail_fast=True)]

Name = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f]*$")]
"""A user, model or key: short, and free of control characters."""

Speaker = Annotated[str, Field(max_length=256)]
"""Who wrote a message. Unlike the text, it is never clipped to fit."""

RecordSeq = Annotated[int, Field(ge=0, le=10_000_000)]
"""A message's place in an exported session."""

TENANT_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
Tenant = Annotated[str, Field(pattern=TENANT_PATTERN)]


def _in_utc(moment: datetime) -> datetime:
    if not 1900 <= moment.year <= 9000:
        raise ValueError("the year must lie between 1900 and 9000")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _within_metadata_limit(metadata: dict[str, Any]) -> dict[str, Any]:
    if len(orjson.dumps(metadata)) > MAX_METADATA_BYTES:
        raise ValueError(f"must take at most {MAX_METADATA_BYTES} bytes as JSON")
    return metadata


Time = Annotated[datetime, AfterValidator(_in_utc)]
Metadata = Annotated[dict[str, Any], AfterValidator(_within_metadata_limit)]


class ClosedShape(BaseModel):
    """A model that refuses unknown fields, since a misspelt one would otherwise be ignored."""

    model_config = ConfigDict(extra="forbid")


class OpenShape(BaseModel):
    """A model that keeps unknown fields, since providers add their own."""

    model_config = ConfigDict(extra="allow")


class ContentPart(OpenShape):
    type: str
    text: str | None = None

    @model_validator(mode="after")
    def _text_part_has_text(self) -> Self:
        if self.type == "text" and self.text is None:
            raise ValueError("a text part needs `text`")
        return self


class FunctionCall(OpenShape):
    name: str
    arguments: str


class CustomCall(OpenShape):
    name: str
    input: str


class ToolCall(OpenShape):
    id: str
    type: str = "function"
    function: FunctionCall | None = None
    custom: CustomCall | None = None

    @model_validator(mode="after")
    def _function_call_has_function(self) -> Self:
        if self.type == "function" and self.function is None:
            raise ValueError("a function call needs `function`")
        self.model_fields_set.add("type")
        return self


class MessageIn(OpenShape):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Parts[ContentPart] | None = None
    name: Speaker | None = None
    tool_calls: Parts[ToolCall] | None = None
    tool_call_id: str | None = None
    function_call: FunctionCall | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    metadata: Metadata | None = Field(None, description="Yours. It is never sent to the model.")
    created_at: Time | None = Field(None, description="ISO 8601; UTC if it names no zone. By default, now.")
    status: Literal["complete", "incomplete"] = "complete"

    @model_validator(mode="after")
    def _fits_its_role(self) -> Self:
        if self.content is None and self.role not in ("assistant", "function"):
            raise ValueError(f"a {self.role} message needs `content`")
        if self.role == "tool" and not self.tool_call_id:
            raise ValueError("a tool message needs `tool_call_id`")
        if self.role == "function" and not self.name:
            raise ValueError("a function message needs `name`")
        if self.role != "assistant" and (self.tool_calls or self.function_call):
            raise ValueError("only an assistant message can call tools")
        return self

    def to_new(self) -> NewMessage:
        given: dict[str, Any] = self.model_dump(exclude_unset=True, exclude={*VIEW_FIELDS, PRIVATE_FIELD})
        body = {key: value for key, value in given.items() if value is not None or key == "content"}
        return NewMessage(body, self.created_at, self.status)
