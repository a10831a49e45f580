"""ChatGPT's conversations.json: a tree of edits and retries, of which the branch last on screen is imported."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ValidationError

from service.conversation.validation import explain_invalid
from service.transcripts.conversation import Conversation
from service.transcripts.json_cursor import JsonCursor
from service.transcripts.records import BadLine, Fields

_SPOKEN = ("text", "multimodal_text")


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


@dataclass(frozen=True, slots=True)
class _Step:
    line: int
    parent: str | None
    message: Fields | None
    left_out: str | None


@dataclass(frozen=True, slots=True)
class Tree:
    steps: dict[str, _Step] = field(default_factory=dict)

    def tell(self, conversation: Conversation, given: Fields) -> Fields:
        """Add the branch's messages, and give the conversation's own fields."""
        for step in reversed(self._branch(given.get("current_node"), conversation.line)):
            if step.message:
                conversation.add(step.line, step.message)
            if step.left_out:
                conversation.spool.note(f"Left out: {step.left_out}")
        for step in self.steps.values():
            if step.message:
                conversation.spool.note("Left out: a message that was edited or regenerated")
        return {
            "id": given.get("conversation_id") or given.get("id"),
            "title": given.get("title"),
            "created_at": given.get("create_time") or None,
        }

    def _branch(self, current: Any, line: int) -> list[_Step]:
        """Newest first. Its steps leave the tree, so that a loop ends and only the other branches remain."""
        if current is None:
            parents = {step.parent for step in self.steps.values()}
            current = next((name for name in reversed(self.steps) if name not in parents), None)
        branch = []
        while current is not None:
            step = self.steps.pop(current, None) if isinstance(current, str) else None
            if step is None:
                raise BadLine(line, "`current_node` or a `parent` names no node of `mapping`, or they form a loop")
            branch.append(step)
            current, line = step.parent, step.line
        return branch


def read_mapping(cursor: JsonCursor) -> Tree:
    tree = Tree()
    for name in cursor.keys():  # noqa: SIM118 (not a dict)
        line = cursor.line
        try:
            node = _Node.model_validate(cursor.value())
        except ValidationError as error:
            raise BadLine(line, f"a node of `mapping`: {explain_invalid(error.errors())[1]}") from None
        tree.steps[name] = _Step(line, node.parent, *(_said(node.message) if node.message else (None, None)))
    return tree


def _said(message: _Message) -> tuple[Fields | None, str | None]:
    """What the user saw of it, and what is lost."""
    content, role = message.content or _Content(), message.author.role
    parts = [part.get("text") if isinstance(part, dict) else part for part in content.parts or ()]
    text = "\n".join(part for part in parts if isinstance(part, str) and part)
    hidden = (message.metadata or {}).get("is_visually_hidden_from_conversation")
    if role == "tool" or message.recipient not in (None, "all") or content.content_type not in _SPOKEN:
        return None, "ChatGPT's own tool use, reasoning or custom instructions"
    lost = "an image or file" if any(not isinstance(part, str) for part in parts) else None
    said = {"role": role, "content": text, "created_at": message.create_time or None}
    return said if text and not hidden else None, lost
