"""Server-sent events: their encoding, and one client's connection."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from starlette.types import Receive, Send

from service.concurrency.heartbeat import BEATS_PER_LEASE, Heartbeat
from service.conversation.errors import RateLimited
from service.turns.requests import ClientGone

KEEP_ALIVE_SECONDS = 15
"""Between looks at whether a stream is idle. So none is silent for over 30 s, half of what proxies usually allow."""

_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]
_LINE_BREAKS = {each.encode(): b"\\u%04x" % ord(each) for each in "\x85\u2028\u2029"}
"""JSON leaves these raw, but clients that use Python's `splitlines` would split an event at them."""
_KEEP_ALIVE = b": keep-alive\n\n"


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


class EventStream:
    """A response of events. Its status goes out with its first write, so until then a failure can be an HTTP error."""

    def __init__(self, send: Send, stall_seconds: float, headers: Callable[[], dict[str, str]] = dict) -> None:
        self.begun = False
        self._send = send
        self._stall_seconds = stall_seconds
        self._headers = headers
        self._idle = True
        self._over = False

    async def write(self, events: bytes, *, more: bool = True) -> None:
        """Raises `ClientGone` if the client has stopped reading."""
        self._idle, self._over = False, not more
        if not events.isascii():
            for raw, escaped in _LINE_BREAKS.items():
                events = events.replace(raw, escaped)
        if not self.begun:
            self.begun = True
            own = [(name.encode(), value.encode()) for name, value in self._headers().items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS + own})
        try:
            # A client that stops reading would otherwise hold its session for ever.
            async with asyncio.timeout(self._stall_seconds):
                await self._send({"type": "http.response.body", "body": events, "more_body": more})
        except TimeoutError:
            raise ClientGone from None

    def keep_alive(self, may_begin: Callable[[], object] = lambda: True) -> Heartbeat:
        """A context in which a silent stream gets comments, so that proxies do not cut it."""

        async def comment() -> None:
            if self._idle and not self._over and may_begin():
                with suppress(ClientGone):
                    await self.write(_KEEP_ALIVE)
            self._idle = True

        return Heartbeat(BEATS_PER_LEASE * KEEP_ALIVE_SECONDS, comment)


@contextmanager
def on_disconnect(receive: Receive, action: Callable[[], object]) -> Iterator[None]:
    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        action()

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()
