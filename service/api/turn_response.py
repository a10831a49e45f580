"""Runs a turn as an HTTP response, plain or streamed, for any surface."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from service.api.errors import describe
from service.api.event_stream import EventStream, on_disconnect
from service.api.json_response import Json
from service.api.routing import ApiRequest
from service.conversation.errors import Conflict
from service.conversation.replies import Chunk
from service.streams.running import RunningTurn
from service.turns.generation import CANCELLED, DROPPED
from service.turns.requests import Answer, ClientGone, Listener, Opening

TakeTurn = Callable[[Listener], Awaitable[Answer]]


def sse(event: str | None, data: Any) -> bytes:
    return b"%bdata: %b\n\n" % (b"event: %b\n" % event.encode() if event else b"", orjson.dumps(data))


class Presenter(ABC):
    """Renders a turn's answer and its stream events in one API's format."""

    def begin(self, opening: Opening) -> None:  # noqa: B027 (optional)
        """Called before any other method."""

    def stream_headers(self) -> dict[str, str]:
        return {}

    @abstractmethod
    def plain(self, answer: Answer) -> Json: ...

    @abstractmethod
    def deltas(self, chunks: list[Chunk]) -> bytes: ...

    @abstractmethod
    def done(self, answer: Answer) -> bytes:
        """The last events of a stream, sent once the turn is committed."""

    @abstractmethod
    def failed(self, body: dict[str, Any]) -> bytes:
        """The last events of a stream that has begun. A failure before that is an ordinary HTTP error."""


class TurnResponse(Response):
    """A response that runs its turn while it is being sent, so that a disconnect or a cancel can end the turn."""

    def __init__(self, request: ApiRequest, run: TakeTurn, presenter: Presenter, *, stream: bool) -> None:
        self.background = None
        self._request = request
        self._run = run
        self._presenter = presenter
        self._stream = stream
        self._turn: RunningTurn

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = self._request
        await request.services.allowances.check_quota(request.grant)
        with (
            request.running.track(request.caller.tenant) as self._turn,
            on_disconnect(receive, self._client_left),
            suppress(ClientGone),
        ):
            if self._stream:
                with request.state.streams.one_more():
                    await self._run_streamed(send)
            else:
                await self._presenter.plain(await self._answer(None))(scope, receive, send)

    def _client_left(self) -> None:
        # With a key the client can come back for a plain answer. Without one, its retry would double the turn.
        if self._stream or "idempotency-key" not in self._request.headers:
            self._turn.interrupt(DROPPED)

    def _begin(self, opening: Opening) -> None:
        self._turn.opening = opening
        self._request.running.place(self._turn, opening.session_id)
        self._presenter.begin(opening)

    async def _answer(self, send: Callable[[list[Chunk]], Awaitable[None]] | None) -> Answer:
        try:
            return await self._run(Listener(self._turn.stop, send, self._begin))
        except ClientGone:
            if self._turn.stopped_by == CANCELLED:
                message = "The turn was cancelled before it had text to keep, so nothing was stored."
                raise Conflict(message, code="turn_cancelled") from None
            raise

    def _open_stream(self, send: Send) -> EventStream:
        stall_seconds = self._request.services.settings.stalled_client_seconds
        return EventStream(send, stall_seconds, self._presenter.stream_headers)

    async def _run_streamed(self, send: Send) -> None:
        client, presenter, turn = self._open_stream(send), self._presenter, self._turn

        async def send_deltas(chunks: list[Chunk]) -> None:
            if events := presenter.deltas(chunks):
                try:
                    await client.write(events)
                except ClientGone:
                    turn.interrupt(DROPPED)
                    raise

        try:
            with client.keep_alive(may_begin=lambda: turn.opening):
                last = presenter.done(await self._answer(send_deltas))
        except Exception as error:
            if not client.begun or isinstance(error, ClientGone):
                raise
            last = presenter.failed(describe(error)[1])
        if turn.stopped_by != DROPPED:
            await client.write(last, more=False)
