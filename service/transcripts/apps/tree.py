"""A chat app's conversation: a tree of edits and retries, of which the branch last on screen is imported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from service.conversation.frozen import frozen
from service.conversation.validation import explain_invalid
from service.transcripts.conversation import Conversation
from service.transcripts.records import BadLine, Fields

FILES = "an image or file"
WORKINGS = "the app's own tool use, reasoning or custom instructions"


@frozen
class Node:
    """One message of the tree. It has no `text` if the user saw none."""

    id: str | None
    parent: str | None
    """None for a root. If it names no node, the node before it in the file is taken."""
    role: str = ""
    text: str = ""
    created_at: float | str | None = None
    left_out: Sequence[str] = ()
    unfinished: bool = False


@frozen
class App:
    """How one app's export is read."""

    node: Callable[[Fields], Node]
    head: Callable[[Fields], Fields]
    """The conversation's fields under Longtalk's names, and as `current` the id of the last message on screen."""


@dataclass(slots=True)
class Tree:
    app: App
    nodes: dict[str, tuple[int, Node]] = field(default_factory=dict)
    """Each with its line, in the file's order."""
    fault: BadLine | None = None

    def add(self, line: int, given: Any, key: str | None = None) -> None:
        try:
            node = self.app.node(given)
            self.nodes[key or node.id or f"#{len(self.nodes)}"] = line, node
        except ValidationError as error:
            self.fault = self.fault or BadLine(line, explain_invalid(error.errors())[1])

    def write(self, conversation: Conversation, given: Fields) -> None:
        """Add the branch's messages to the conversation, and close it."""
        if self.fault:
            raise self.fault
        head = self.app.head(given)
        branch = self._branch(head.pop("current"), conversation.line)
        if not any(node.text for _, node in branch):
            raise BadLine(conversation.line, "it has no messages")
        for line, node in branch:
            if node.text:
                status = {"status": "incomplete"} if node.unfinished else {}
                message = {"role": node.role, "content": node.text, "created_at": node.created_at or None}
                conversation.add(line, message | status)
            for what in node.left_out:
                conversation.spool.leave_out(what)
        written, shown = (sum(bool(node.text) for _, node in nodes) for nodes in (self.nodes.values(), branch))
        for _ in range(written - shown):
            conversation.spool.leave_out("a message that was edited or regenerated")
        conversation.given = head
        conversation.close()

    def _branch(self, current: Any, line: int) -> list[tuple[int, Node]]:
        """The path from a root to `current`, or else to the file's last leaf, which is the newest."""
        parents = {
            name: node.parent if node.parent is None or node.parent in self.nodes else before
            for before, (name, (_, node)) in zip([None, *self.nodes], self.nodes.items(), strict=False)
        }
        if not isinstance(current, str) or current not in self.nodes:
            inner = set(parents.values())
            current = next((name for name in reversed(self.nodes) if name not in inner), None)
        branch: list[tuple[int, Node]] = []
        while current is not None:
            if len(branch) == len(self.nodes):
                raise BadLine(line, "its messages' parents form a loop")
            branch.append(self.nodes[current])
            current = parents[current]
        return branch[::-1]


def parent_of(given: str | None) -> str | None:
    """Claude and LibreChat mark a root by a parent id of zeros."""
    return None if given is None or given.startswith("00000000-0000-") else given


def field_of(given: Fields, outer: str, name: str) -> Any:
    return given[outer].get(name) if isinstance(given.get(outer), dict) else None
