"""Detached turns, for any surface: the response that starts one, and the response that follows one."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from service.api.errors import describe
from service.api.event_stream import EventStream, on_disconnect
from service.api.routing import ApiRequest
from service.api.turn_response import Presenter, TakeTurn, TurnResponse
from service.conversation.replies import Chunk
from service.streams.buffer import EventBuffer
from service.streams.running import StreamLost
from service.turns.requests import ClientGone


class DetachedResponse(TurnResponse):
    """A response whose turn writes to a buffer, and so runs to its end whatever becomes of the client.

    The turn stays in the request's task, so a server that is shutting down waits for it as for any other.
    """

    def __init__(
        self, request: ApiRequest, run: TakeTurn, presenter: Presenter, stream_id: str, label: str | None = None
    ) -> None:
        super().__init__(request, run, presenter, stream=True)
        self._stream_id = stream_id
        self._label = label
        self._events = EventBuffer()
        self._refusal: Exception | None = None
        """A failure before any event, which the request that started the turn gets as an HTTP error."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, running = self._request, self._request.running
        await request.services.allowances.check_quota(request.grant)
        with request.state.streams.one_more(), running.track(request.caller.tenant) as self._turn:
            running.keep_events(self._turn, self._stream_id, self._events, self._label)
            if session_id := request.path_params.get("session_id"):
                running.place(self._turn, session_id)
            responding = asyncio.create_task(self._respond(scope, receive, send))
            await self._produce()
        with suppress(ClientGone):
            await responding

    async def _produce(self) -> None:
        presenter, events = self._presenter, self._events

        async def send_deltas(chunks: list[Chunk]) -> None:
            if new := presenter.deltas(chunks):
                events.append(new)

        try:
            events.append(presenter.done(await self._answer(send_deltas)), last=True)
        except asyncio.CancelledError:  # The server's time to shut down has run out.
            await self._fail(StreamLost())
            raise
        except Exception as error:
            await self._fail(error)

    async def _fail(self, error: Exception) -> None:
        if not self._events.count:
            self._refusal = error
        opening = self._turn.opening
        self._events.append(self._presenter.failed(describe(error)[1]) if opening else b"", last=True)
        await self._request.running.note_failure(self._turn)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        client, events, position = self._open_stream(send), self._events, 0
        with client.keep_alive(may_begin=lambda: self._turn.opening):
            while True:
                await events.wait_for(position)
                if self._refusal and not client.begun:
                    raise self._refusal
                # A client so slow that its events were dropped is cut off, and resumes.
                new, position, ended = events.read(position), events.count, events.ended
                await client.write(new or b"", more=new is not None and not ended)
                if ended or new is None:
                    return


class FollowingResponse(Response):
    """A response that passes on a turn's events. A failure before the first is an HTTP error."""

    def __init__(
        self, request: ApiRequest, events: AsyncGenerator[bytes, None], failed: Callable[[dict[str, Any]], bytes]
    ) -> None:
        self.background = None
        self._request = request
        self._events = events
        self._failed = failed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client, gone = EventStream(send, self._request.services.settings.stalled_client_seconds), asyncio.Event()
        with self._request.state.streams.one_more(), on_disconnect(receive, gone.set), suppress(ClientGone):
            last = b""
            try:
                with client.keep_alive():
                    async with aclosing(self._events) as batches:
                        async for events in batches:
                            if gone.is_set():
                                return
                            if events or not client.begun:
                                await client.write(events)
            except Exception as error:
                if not client.begun or isinstance(error, ClientGone):
                    raise
                last = self._failed(describe(error)[1])
            await client.write(last, more=False)
