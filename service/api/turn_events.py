"""A native turn's answer and stream events, and the ids that a detached turn's events carry."""

import re
from typing import Any

from service.api.json_response import Json
from service.api.turn_response import Presenter, sse
from service.conversation.errors import InvalidRequest
from service.conversation.frozen import frozen
from service.conversation.replies import Chunk
from service.streams.running import StreamRef
from service.turns.requests import Answer, Opening

END_ID = "end"
"""The id of a stream's last event."""
_EVENT_ID = re.compile(r"([0-9a-f]{24})\.([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})")


@frozen
class Cursor:
    """How much of a detached turn a client has, as its last event's id says."""

    stream: StreamRef
    events: int = 0
    characters: int = 0
    """Of the reply's `content`. So the stored reply can supply the rest when the events are gone."""

    @classmethod
    def parse(cls, event_id: str) -> "Cursor":
        if not (parts := _EVENT_ID.fullmatch(event_id)):
            raise InvalidRequest("Last-Event-ID must be the `id` of an event of a detached turn.")
        return cls(StreamRef(parts[1], int(parts[2])), int(parts[3]), int(parts[4]))


class NativePresenter(Presenter):
    def plain(self, answer: Answer) -> Json:
        return Json(answer)

    def deltas(self, chunks: list[Chunk]) -> bytes:
        deltas = ({key: value for key, value in chunk.delta.items() if value and key != "role"} for chunk in chunks)
        return b"".join(self._delta(delta) for delta in deltas if delta)

    def done(self, answer: Answer) -> bytes:
        return sse("done", answer)

    def failed(self, body: dict[str, Any]) -> bytes:
        return sse("error", body)

    def _delta(self, delta: dict[str, Any]) -> bytes:
        return sse("delta", delta)


class DetachedPresenter(NativePresenter):
    """The same events, each with an id to resume from."""

    def __init__(self, stream_id: str = "") -> None:
        self._stream_id = stream_id
        self._id_line: bytes | None = None
        self._events = self._characters = 0

    def begin(self, opening: Opening) -> None:
        if opening.epoch is not None:  # Otherwise this is a replay, which comes whole.
            self._id_line = f"id: {self._stream_id}.{opening.seq}.%d.%d\n\n".encode()

    def done(self, answer: Answer) -> bytes:
        return super().done(answer)[:-1] + f"id: {END_ID}\n\n".encode()

    def failed(self, body: dict[str, Any]) -> bytes:
        return super().failed(body)[:-1] + f"id: {END_ID}\n\n".encode()

    def _delta(self, delta: dict[str, Any]) -> bytes:
        if self._id_line is None:
            return sse("delta", delta)
        self._events += 1
        self._characters += len(delta.get("content", ""))
        return sse("delta", delta)[:-1] + self._id_line % (self._events, self._characters)
