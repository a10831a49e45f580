"""Messages, as clients send them and as the log holds them."""

import re
from dataclasses import dataclass, field
from datetime import date, datetime
from sys import intern
from typing import Any, Literal, NamedTuple

import orjson

from service.conversation.frozen import frozen

Message = dict[str, Any]
"""A message in Chat Completions' shape, unknown fields included. Requests share it, so it is never changed in place."""

Status = Literal["complete", "incomplete"]

INSTRUCTION_ROLES = ("system", "developer")
"""A tuple, since roles that are not yet validated, and may be lists, are looked up in it."""
RESULT_ROLES = frozenset({"tool", "function"})
REPLY_ROLES = RESULT_ROLES | {"assistant"}

VIEW_FIELDS = frozenset({"id", "seq", "created_at", "tokens", "status", "pinned"})
"""What Longtalk adds to a message when a client reads it."""

PRIVATE_FIELD = "longtalk"
"""A message's key for what an API surface must remember about it. It is stored, and never counted or sent upstream."""

UNSENT_FIELDS = frozenset({PRIVATE_FIELD, "metadata"})
"""A message's keys that are no part of any prompt. `metadata` is the client's own."""


@frozen
class NewMessage:
    body: Message
    created_at: datetime | None = None
    status: Status = "complete"


@frozen
class StoredMessage:
    """One entry of a session's log. Erasing leaves gaps in `seq`."""

    owner: str
    """The session that wrote it: an ancestor, where a fork shares history."""
    seq: int
    body: Message
    tokens: int
    counter: str
    """The name of the counter that gave `tokens`."""
    created_at: datetime
    status: Status = "complete"
    role: str = field(init=False)
    is_step: bool = field(init=False)
    """It is a call or a result. Both stand here, so that a pass over a long log need not reach into each body."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "role", role := intern(self.body["role"]))
        object.__setattr__(self, "is_step", role in RESULT_ROLES or makes_calls(self.body))

    @property
    def id(self) -> str:
        return message_id(self.owner, self.seq)

    def view(self) -> dict[str, Any]:
        """The message as clients read it."""
        return self.body | {
            "id": self.id,
            "seq": self.seq,
            "created_at": self.created_at.isoformat(),
            "tokens": self.tokens,
            "status": self.status,
        }


@dataclass(slots=True)
class Line:
    """A message's passages as a prompt quotes them, after their speaker's name."""

    text: str
    counter: str
    tokens: int
    """With a line break after it."""
    tokens_apart: int
    """With an empty line after it."""
    is_exact: bool
    """Whether the counts of such lines add up to that of the whole. If not, these are estimates."""


@dataclass(slots=True)
class Passage:
    """Earlier words that recall offers for a prompt: `quotable_text(message.body)[start:end]`.

    Turns share it, so that what follows from it is worked out once. Only `line` and `terms` are ever assigned.
    """

    message: StoredMessage
    start: int
    end: int
    tokens: int
    score: float = 0
    """How well it matches, if a search found it."""
    foreign: bool = False
    """From another session of the same user."""
    is_referent: bool = False
    """The whole of a message that the turn refers to, or that one of the last few did."""
    seq: int = field(init=False)
    message_id: str = field(init=False)
    day: date = field(init=False)
    words: str = field(init=False)
    line: Line | None = field(init=False, default=None, compare=False)
    """As it was last quoted, alone on its line."""
    terms: tuple[int, ...] | None = field(init=False, default=None, compare=False)
    """Its distinct search terms, once they have been needed."""

    def __post_init__(self) -> None:
        message = self.message
        self.seq, self.message_id, self.day = message.seq, message.id, message.created_at.date()
        self.words = quotable_text(message.body)[self.start : self.end]


class CallMade(NamedTuple):
    """One call to a tool, whichever of the three shapes its message holds it in."""

    id: str | None
    """None for a legacy `function_call`."""
    name: str
    arguments: str
    """JSON for a function, free text for a custom tool."""


def calls_of(message: Message) -> list[CallMade]:
    made = [
        (call.get("id"), call.get("function") or call.get("custom") or {}) for call in message.get("tool_calls") or ()
    ]
    if legacy := message.get("function_call"):
        made.append((None, legacy))
    return [
        CallMade(call_id, str(each.get("name") or ""), str(each.get("arguments") or each.get("input") or ""))
        if isinstance(each, dict)
        else CallMade(call_id, "", "")
        for call_id, each in made
    ]


def makes_calls(message: Message) -> bool:
    return bool(message.get("tool_calls") or message.get("function_call"))


def body_of(view: dict[str, Any]) -> Message:
    return {key: value for key, value in view.items() if key not in VIEW_FIELDS}


def locate(message_id: str) -> tuple[str, int] | None:
    """The owner and seq that a message id stands for."""
    found = re.fullmatch(r"msg_([0-9a-f]{32})_([0-9]{1,9})", message_id)
    return (f"sess_{found[1]}", int(found[2])) if found else None


def message_id(owner: str, seq: int) -> str:
    return f"msg_{owner.removeprefix('sess_')}_{seq}"


def owner_of(message_id: str) -> str:
    """The session that wrote the message with this id, which is known to be well formed."""
    return f"sess_{message_id.split('_')[1]}"


def size_of(message: Message) -> int:
    """Roughly how many bytes a message takes."""
    content = message.get("content")
    return len(content) if isinstance(content, str) and len(message) == 2 else len(orjson.dumps(message))


def bytes_in_memory(value: object) -> int:
    """What a JSON value takes. Text that is not ASCII has wide characters, and keeps a UTF-8 copy once it is sent."""
    if isinstance(value, str):
        return 64 + len(value) * (1 if value.isascii() else 5)
    if isinstance(value, dict):
        return 192 + sum(map(bytes_in_memory, value.values()))
    return 80 + sum(map(bytes_in_memory, value)) if isinstance(value, list) else 16


def text_of(message: Message) -> str:
    """The words of a message, without its images, audio, files or tool calls."""
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""


def quotable_text(message: Message) -> str:
    """What recall searches and quotes of a message: its words, then a line `name(arguments)` for each of its calls."""
    if len(message) == 2 and isinstance(content := message.get("content"), str):
        return content
    return "\n".join(
        filter(None, [text_of(message), *(f"{call.name}({call.arguments})" for call in calls_of(message))])
    )
