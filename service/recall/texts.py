"""The messages of one corpus that a process keeps at hand, so that recalling them needs no query."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace
from sys import getsizeof

from service.conversation.messages import UNSENT_FIELDS, StoredMessage, quotable_text
from service.conversation.sessions import Session

Place = tuple[int, int]
"""A source's number in its corpus, and a seq."""

_MESSAGE_BYTES = 750
"""What a message's objects take beside its text."""
_BYTES_A_TOKEN = 5
_SHOWN = frozenset({"role", "content", "name"})


class Texts:
    def __init__(self, most_bytes: int) -> None:
        self.messages: OrderedDict[Place, StoredMessage] = OrderedDict()
        self.nbytes = _MESSAGE_BYTES
        self.most_bytes = most_bytes
        self.read_through = 0
        """The seq up to which the session's messages have been read ahead."""

    def find(self, places: Iterable[Place]) -> dict[Place, StoredMessage]:
        held = self.messages
        return {place: message for place in places if (message := held.get(place))}

    def add(self, place: Place, message: StoredMessage) -> None:
        """Those that came first make room."""
        if place not in self.messages and (size := _size(message)) <= self.most_bytes // 2:
            self.messages[place] = message
            self.nbytes += size
            while self.nbytes > self.most_bytes:
                self.nbytes -= _size(self.messages.popitem(last=False)[1])

    def cut(self, seq: int) -> None:
        """Drop the messages after this seq."""
        for place in [place for place in self.messages if place[1] > seq]:
            self.nbytes -= _size(self.messages.pop(place))
        self.read_through = min(self.read_through, seq)


def estimated_bytes(session: Session) -> int:
    return _MESSAGE_BYTES * session.last_seq + _BYTES_A_TOKEN * session.history_tokens


def words_alone(message: StoredMessage) -> StoredMessage:
    """The message with only its role, name and quotable text. If that drops anything, its count is no counter's."""
    body = message.body
    is_text = isinstance(body.get("content"), str)
    if is_text and body.keys() <= _SHOWN:
        return message
    is_same = is_text and not any(body[key] for key in body.keys() - _SHOWN - UNSENT_FIELDS)
    shown = {key: body[key] for key in body.keys() & _SHOWN} | {"content": quotable_text(body)}
    return replace(message, body=shown, counter=message.counter if is_same else "")


def _size(message: StoredMessage) -> int:
    return _MESSAGE_BYTES + getsizeof(message.body["content"])
