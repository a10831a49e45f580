"""LibreChat's JSON export: one conversation, with its `messages` in a list or nested in `messagesTree`."""

from typing import Any

from pydantic import BaseModel

from service.transcripts.apps.tree import FILES, WORKINGS, App, Node, field_of, parent_of
from service.transcripts.records import Fields


class _Message(BaseModel):
    messageId: str | None = None
    parentMessageId: str | None = ""
    isCreatedByUser: bool
    text: str | None = None
    content: list[Fields | None] | None = None
    files: list[Any] | None = None
    createdAt: str | None = None
    error: bool | None = None
    unfinished: bool | None = None


def _node(given: Fields) -> Node:
    message = _Message.model_validate(given)
    parent = parent_of(message.parentMessageId)
    if message.error and not message.isCreatedByUser:
        return Node(message.messageId, parent, left_out=["an error that the app showed as a reply"])
    parts = list(filter(None, message.content or ()))
    said = [field_of(part, "text", "value") or part.get("text") for part in parts if part.get("type") == "text"]
    text = "\n\n".join(each for each in said if isinstance(each, str) and each) or message.text or ""
    left_out = [WORKINGS] * (len(parts) > len(said)) + [FILES] * bool(message.files)
    role = "user" if message.isCreatedByUser else "assistant"
    return Node(message.messageId, parent, role, text, message.createdAt, left_out, bool(message.unfinished))


def _head(given: Fields) -> Fields:
    return {
        "id": given.get("conversationId"),
        "title": given.get("title"),
        "model": field_of(given, "options", "model"),
        "system": field_of(given, "options", "promptPrefix"),
        "current": None,
    }


LIBRECHAT = App(_node, _head)
