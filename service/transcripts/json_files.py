"""JSON and JSON Lines: lists of messages, and conversations as OpenAI, ShareGPT, ChatGPT or Longtalk write them."""

from typing import Any

from service.transcripts.chatgpt import read_mapping
from service.transcripts.conversation import Conversation
from service.transcripts.dates import Dates
from service.transcripts.json_cursor import JsonCursor
from service.transcripts.records import BadLine, Fields
from service.transcripts.sharegpt import ShareGpt
from service.transcripts.source import Source
from service.transcripts.spool import Spool

_MESSAGE_LISTS = ("messages", "conversations", "conversation", "items", "data")
_MOST_FIELDS = 1000
_DEEPEST = 4


def read_json(source: Source, spool: Spool, dates: Dates, *, one_a_line: bool) -> None:
    cursor = JsonCursor(source)
    walk = _Walk(cursor, spool, dates)
    loose = _Messages(spool, dates)
    while cursor.peek():
        line = cursor.line
        try:
            walk.entry(loose, 0)
        except BadLine as error:
            # A line that is cut short shows only as a fault in the next.
            if one_a_line and error.line > line:
                raise BadLine(line, f"not valid JSON Lines: the line ends before its JSON ({error.message})") from None
            raise
        one_a_line = one_a_line or cursor.line == line
    loose.close({})


class _Messages:
    """A conversation that begins with its first message, since a list may hold whole conversations instead."""

    def __init__(self, spool: Spool, dates: Dates) -> None:
        self._spool = spool
        self._dates = dates
        self._sharegpt = ShareGpt(spool)
        self._count = 0
        self.conversation: Conversation | None = None

    def begin(self, line: int) -> Conversation:
        self.conversation = self.conversation or Conversation(self._spool, self._dates, line)
        return self.conversation

    def add(self, line: int, given: Fields) -> None:
        self._count += 1
        conversation = self.begin(line)
        try:
            for message in self._sharegpt.messages(line, given) if "role" not in given and "from" in given else [given]:
                conversation.add(line, message)
        except BadLine as error:
            raise BadLine(line, f"message {self._count}: {error.cause}") from None

    def close(self, given: Fields, line: int | None = None) -> None:
        if self.conversation:
            self.conversation.given = given
            self.conversation.line = line or self.conversation.line
            self.conversation.close()


class _Walk:
    def __init__(self, cursor: JsonCursor, spool: Spool, dates: Dates) -> None:
        self._cursor = cursor
        self._spool = spool
        self._dates = dates

    def entry(self, siblings: _Messages, depth: int) -> None:
        """A message joins its siblings. A list of messages, or an object that holds one, is a conversation."""
        opening, line = self._cursor.peek(), self._cursor.line
        if opening not in ("[", "{") or depth > _DEEPEST:
            self._cursor.value()
            raise BadLine(line, "expecting a message or a conversation, as a JSON object")
        own = _Messages(self._spool, self._dates)
        if opening == "[":
            self._list(own, depth)
            own.close({}, line)
        else:
            self._object(siblings, own, depth, line)

    def _list(self, own: _Messages, depth: int) -> None:
        for _ in self._cursor.items():
            if own.conversation is None:
                self.entry(own, depth + 1)
            else:
                own.add(self._cursor.line, self._message())

    def _message(self) -> Fields:
        line, value = self._cursor.line, self._cursor.value()
        if not isinstance(value, dict):
            raise BadLine(line, "a message must be a JSON object")
        return value

    def _object(self, siblings: _Messages, own: _Messages, depth: int, line: int) -> None:
        cursor, sessions_before = self._cursor, self._spool.sessions
        given: dict[str, Any] = {}
        tree, has_list = None, False
        for key in cursor.keys():  # noqa: SIM118 (not a dict)
            if key in _MESSAGE_LISTS and cursor.peek() == "[" and not has_list and "role" not in given:
                has_list = True
                self._list(own, depth)
            elif key == "mapping" and cursor.peek() == "{" and "role" not in given:
                tree = read_mapping(cursor)
            elif len(given) < _MOST_FIELDS:
                given[key] = cursor.value()
            else:
                raise BadLine(line, f"an object has more than {_MOST_FIELDS} fields")
        if tree is not None:
            own.close(tree.tell(own.begin(line), given), line)
        elif has_list:
            if self._spool.sessions == sessions_before:
                own.begin(line)
            own.close(given, line)
        elif "role" in given or "from" in given:
            siblings.add(line, given)
        else:
            raise BadLine(line, "this is neither a message (`role` or `from`) nor a conversation (`messages`)")
