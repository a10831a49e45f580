"""Open WebUI's chat export: the messages of each chat's `history`."""

import re
from typing import Any

from pydantic import BaseModel

from service.transcripts.apps.tree import FILES, WORKINGS, App, Node, field_of
from service.transcripts.records import Fields

_WORKINGS = re.compile(r'<details\s+type="(?:reasoning|tool_calls|code_interpreter)".*?(?:</details>\s*|\Z)', re.DOTALL)


class _Message(BaseModel):
    id: str | None = None
    parentId: str | None = None
    role: str
    content: str | None = None
    output: list[Fields] | None = None
    files: list[Any] | None = None
    timestamp: float | None = None
    done: bool | None = None


def _node(given: Fields) -> Node:
    message = _Message.model_validate(given)
    text, workings = message.content or "", 0
    if message.role == "assistant":
        text, workings = _WORKINGS.subn("", text)
    if not text and message.output:  # A reply may be kept as Responses items alone.
        said = [item.get("content") for item in message.output if item.get("type") == "message"]
        parts = [part for content in said if isinstance(content, list) for part in content if isinstance(part, dict)]
        text, workings = "\n\n".join(str(part.get("text", "")) for part in parts), len(message.output) - len(said)
    left_out = [WORKINGS] * bool(workings) + [FILES] * bool(message.files)
    return Node(message.id, message.parentId, message.role, text, message.timestamp, left_out, message.done is False)


def _head(given: Fields) -> Fields:
    return {
        "id": given.get("id"),
        "title": given.get("title"),
        "user": given.get("user_id"),
        "system": field_of(given, "params", "system") or given.get("system"),
        "created_at": given.get("created_at") or given.get("timestamp"),
        "current": given.get("currentId"),
    }


OPEN_WEBUI = App(_node, _head)
