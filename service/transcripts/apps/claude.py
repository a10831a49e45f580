"""Claude's conversations.json: each conversation's `chat_messages`."""

from pydantic import BaseModel

from service.transcripts.apps.tree import FILES, WORKINGS, App, Node, field_of, parent_of
from service.transcripts.records import Fields


class _Attachment(BaseModel):
    file_name: str | None = None
    extracted_content: str | None = None


class _Message(BaseModel):
    uuid: str | None = None
    parent_message_uuid: str | None = ""  # Older exports have none, and are in order.
    sender: str
    text: str | None = None
    content: list[Fields] | None = None
    attachments: list[_Attachment] | None = None
    files: list[Fields] | None = None
    created_at: str | None = None


def _node(given: Fields) -> Node:
    message = _Message.model_validate(given)
    # `text` repeats the blocks with thinking and placeholders mixed in, so it is read only where they are missing.
    texts = [_shown(block) for block in message.content] if message.content else [message.text or ""]
    # A long paste is an attachment, and often all that the user said.
    pasted = [each for each in message.attachments or () if each.extracted_content]
    documents = [f"[{each.file_name or 'Pasted text'}]\n{each.extracted_content}" for each in pasted]
    has_files = len(message.files or message.attachments or ()) > len(pasted)
    left_out = [WORKINGS] * (None in texts) + [FILES] * has_files
    text = "\n\n".join(filter(None, (*documents, *texts)))
    parent = parent_of(message.parent_message_uuid)
    return Node(message.uuid, parent, message.sender, text, message.created_at, left_out)


def _shown(block: Fields) -> str | None:
    """A block's text. An artifact is written through a tool, but the user sees it."""
    is_artifact = block.get("type") == "tool_use" and block.get("name") == "artifacts"
    text = field_of(block, "input", "content") if is_artifact else block.get("text")
    return text if isinstance(text, str) else None


def _head(given: Fields) -> Fields:
    return {
        "id": given.get("uuid"),
        "title": given.get("name"),
        "user": field_of(given, "account", "uuid"),
        "created_at": given.get("created_at"),
        "current": given.get("current_leaf_message_uuid"),
    }


CLAUDE = App(_node, _head)
