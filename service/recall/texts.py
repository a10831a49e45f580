"""The messages and passages of one corpus that a process keeps at hand, so that recalling them needs no query."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from service.conversation.messages import UNSENT_FIELDS, Passage, StoredMessage, bytes_in_memory, quotable_text
from service.conversation.sessions import Session, Span
from service.recall.passages import Hit

Place = tuple[int, int]
"""A source's number in its corpus, and a seq."""

_MESSAGE_BYTES, _PASSAGE_BYTES = 620, 650
"""What their objects take beside their text."""
_BYTES_A_TOKEN = 5
_SHOWN = frozenset({"role", "content", "name"})


class Texts:
    def __init__(self, most_bytes: int) -> None:
        self.messages: OrderedDict[Place, StoredMessage] = OrderedDict()
        self.passages: defaultdict[str | None, dict[Hit, Passage]] = defaultdict(dict)
        """By the session that recalled them, where that decides which are foreign."""
        self.most_bytes = most_bytes
        self._bytes_after_eviction = most_bytes * 3 // 4
        self.read_through = 0
        """The seq up to which the session's messages have been read ahead."""
        self._message_bytes, self._passage_bytes = _MESSAGE_BYTES, 0

    @property
    def nbytes(self) -> int:
        return self._message_bytes + self._passage_bytes

    def could_hold(self, session: Session) -> bool:
        """Whether all the session's messages are likely to fit, and to stay."""
        estimate = _MESSAGE_BYTES * session.last_seq + _BYTES_A_TOKEN * session.history_tokens
        return estimate <= self._bytes_after_eviction

    def find(self, places: Iterable[Place]) -> dict[Place, StoredMessage]:
        held = self.messages
        return {place: message for place in places if (message := held.get(place))}

    def last_missing(self, number: int, span: Span) -> int:
        """The last seq in the span of this source that it does not hold; the span's `after` if there is none."""
        seqs = range(span.through, span.after, -1)
        return next((seq for seq in seqs if (number, seq) not in self.messages), span.after)

    def add(self, place: Place, message: StoredMessage) -> None:
        if place not in self.messages and (size := _size(message)) <= self.most_bytes // 2:
            self.messages[place] = message
            self._message_bytes += size
            self._make_room()

    def add_passages(self, viewer: str | None, passages: dict[Hit, Passage]) -> None:
        """Only those of messages that it holds, so that none keeps a text alive which is not counted."""
        held = self.passages[viewer]
        for hit, passage in passages.items():
            if hit[:2] in self.messages and hit not in held:
                held[hit] = passage
                self._passage_bytes += _passage_size(passage)
        self._make_room()

    def _make_room(self) -> None:
        """Passages go first, since they need no query. Then the oldest messages go, until a quarter is free."""
        if self.nbytes > self.most_bytes:
            self.passages.clear()
            self._passage_bytes = 0
            while self.messages and self.nbytes > self._bytes_after_eviction:
                self._message_bytes -= _size(self.messages.popitem(last=False)[1])

    def cut(self, seq: int) -> None:
        """Drop the messages after this seq."""
        for place in [place for place in self.messages if place[1] > seq]:
            self._message_bytes -= _size(self.messages.pop(place))
        for held in self.passages.values():
            for hit in [hit for hit in held if hit.seq > seq]:
                self._passage_bytes -= _passage_size(held.pop(hit))
        self.read_through = min(self.read_through, seq)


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
    return _MESSAGE_BYTES + bytes_in_memory(message.body["content"])


def _passage_size(passage: Passage) -> int:
    """Its line is a copy of its words, and those are a copy unless they are the whole message."""
    copies = 1 + (passage.words is not passage.message.body["content"])
    return _PASSAGE_BYTES + copies * bytes_in_memory(passage.words)
