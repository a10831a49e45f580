"""The messages of one corpus that a process keeps at hand, so that recalling them needs no query."""

from collections import OrderedDict
from dataclasses import replace
from sys import getsizeof

from service.conversation.messages import PRIVATE_FIELD, StoredMessage, text_of

Place = tuple[int, int]
"""A source's number in its corpus, and a seq."""

_MESSAGE_BYTES = 750
_SHOWN = frozenset({"role", "content", "name"})


class Texts:
    def __init__(self, most_bytes: int) -> None:
        self.messages: OrderedDict[Place, StoredMessage] = OrderedDict()
        self.nbytes = _MESSAGE_BYTES
        self._most_bytes = most_bytes

    def add(self, place: Place, message: StoredMessage) -> None:
        """Those that came first make room."""
        if place not in self.messages and (size := _size(message)) <= self._most_bytes // 2:
            self.messages[place] = message
            self.nbytes += size
            while self.nbytes > self._most_bytes:
                self.nbytes -= _size(self.messages.popitem(last=False)[1])


def words_alone(message: StoredMessage) -> StoredMessage:
    """If that takes off anything that was counted, the count is no longer any counter's."""
    body = message.body
    is_text = isinstance(body.get("content"), str)
    if is_text and body.keys() <= _SHOWN:
        return message
    is_same = is_text and not any(body[key] for key in body.keys() - _SHOWN - {PRIVATE_FIELD})
    shown = {key: body[key] for key in body.keys() & _SHOWN} | {"content": text_of(body)}
    return replace(message, body=shown, counter=message.counter if is_same else "")


def _size(message: StoredMessage) -> int:
    return _MESSAGE_BYTES + getsizeof(message.body["content"])
