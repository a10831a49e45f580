"""Runs a turn as an HTTP response, plain or streamed, for any surface."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from service.api.errors import describe
from service.api.json_response import Json
from service.api.routing import ApiRequest
from service.conversation.errors import RateLimited
from service.conversation.replies import Chunk
from service.turns.requests import Answer, ClientGone, Listener, Opening

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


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


class OpenStreams:
    """Counts the streams open in this process, and refuses those past the limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.count = 0

    @contextmanager
    def one_more(self) -> Iterator[None]:
        if self.count >= self._limit:
            message = f"This process has {self._limit} streams open (LONGTALK_MAX_STREAMS)."
            raise RateLimited(message, retry_after=1, code="too_many_streams")
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1


class TurnResponse(Response):
    """A response that runs its turn while it is being sent, so that a disconnect can end the turn."""

    def __init__(
        self, request: ApiRequest, run: Callable[[Listener], Awaitable[Answer]], presenter: Presenter, *, stream: bool
    ) -> None:
        self.background = None
        self._request = request
        self._run = run
        self._presenter = presenter
        self._stream = stream
        self._begun = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = self._request
        await request.services.allowances.check_quota(request.grant)
        self._send = send
        self._gone = asyncio.create_task(_disconnect(receive))
        try:
            with suppress(ClientGone):
                if self._stream:
                    with request.state.streams.one_more():
                        await self._run_streamed()
                else:
                    # With a key the client can come back for the answer. Without one, its retry would double the turn.
                    gone = None if "idempotency-key" in request.headers else self._gone
                    listener = Listener(gone, None, self._presenter.begin)
                    await self._presenter.plain(await self._run(listener))(scope, receive, send)
        finally:
            self._gone.cancel()

    async def _run_streamed(self) -> None:
        try:
            last = self._presenter.done(await self._run(Listener(self._gone, self._send_deltas, self._presenter.begin)))
        except Exception as error:
            if not self._begun or isinstance(error, ClientGone):
                raise
            last = self._presenter.failed(describe(error)[1])
        if not self._gone.done():
            await self._write(last, more=False)

    async def _send_deltas(self, chunks: list[Chunk]) -> None:
        if events := self._presenter.deltas(chunks):
            await self._write(events, more=True)

    async def _write(self, events: bytes, *, more: bool) -> None:
        if not self._begun:
            self._begun = True
            own = [(name.encode(), value.encode()) for name, value in self._presenter.stream_headers().items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS + own})
        try:
            # A client that stops reading would otherwise hold its session for ever.
            async with asyncio.timeout(self._request.services.settings.stalled_client_seconds):
                await self._send({"type": "http.response.body", "body": events, "more_body": more})
        except TimeoutError:
            self._gone.cancel()
            raise ClientGone from None


async def _disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
