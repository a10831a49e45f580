"""ChatGPT's conversations.json: the nodes of each conversation's `mapping`."""

import re
from typing import Any

from pydantic import BaseModel

from service.transcripts.apps.tree import FILES, WORKINGS, App, Node
from service.transcripts.records import Fields

_SPOKEN = ("text", "multimodal_text")
# A widget is \ue200kind\ue202argument…\ue201. An entity or a link shows words; the rest, such as citations, show none.
_WORDED_WIDGET = re.compile(
    r'\ue200(?:entity\ue202\["[^"\ue200]*", ?"((?:[^"\\\ue200]|\\.)*)"'
    r"|(?:entity|url|link_title)\ue202([^\ue200-\ue202]*+))[^\ue200\ue201]*\ue201"
)
_MARKS = re.compile(r" ?\ue200[^\ue200\ue201\n]*(?:\ue201|$)|[\ue201-\ue206]|\u200b?【[\d:]+†[^【】\n]*】")


class _Author(BaseModel):
    role: str


class _Content(BaseModel):
    content_type: str = "text"
    parts: list[Any] | None = None


class _Message(BaseModel):
    author: _Author
    content: _Content | None = None
    create_time: float | str | None = None
    recipient: str | None = None
    metadata: Fields | None = None


class _Node(BaseModel):
    parent: str | None = None
    message: _Message | None = None


def _node(given: Fields) -> Node:
    node = _Node.model_validate(given)
    if (message := node.message) is None:
        return Node(None, node.parent)
    content, role = message.content or _Content(), message.author.role
    if role == "tool" or message.recipient not in (None, "all") or content.content_type not in _SPOKEN:
        return Node(None, node.parent, left_out=[WORKINGS])
    parts = [part.get("text") if isinstance(part, dict) else part for part in content.parts or ()]
    text = "\n".join(part for part in parts if isinstance(part, str) and part)
    text = _MARKS.sub("", _WORDED_WIDGET.sub(lambda found: found[1] or found[2] or "", text))
    metadata = message.metadata or {}
    has_files = metadata.get("attachments") or any(not isinstance(part, str) for part in parts)
    shown = "" if metadata.get("is_visually_hidden_from_conversation") else text
    return Node(None, node.parent, role, shown, message.create_time, [FILES] if has_files else [])


def _head(given: Fields) -> Fields:
    return {
        "id": given.get("conversation_id") or given.get("id"),
        "title": given.get("title"),
        "created_at": given.get("create_time") or None,
        "current": given.get("current_node"),
    }


CHATGPT = App(_node, _head)
