"""Background responses: detached turns that are read, resumed and cancelled by their response's id.

Until its turn commits, and for good if it fails, such a response is only a row here. The row holds no text, and is tied
to no session, since a first turn that fails takes its session with it.
"""

import asyncio
import hashlib
from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import timedelta
from typing import Any

import orjson
from sqlalchemy import ColumnElement, UpdateBase, delete, select, update
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from service.api.detached import DetachedResponse, FollowingResponse
from service.api.errors import describe
from service.api.json_response import Json
from service.api.openai.responses.answers import ResponsePresenter, last_event_name, response_view, unfinished
from service.api.openai.responses.items_out import View
from service.api.openai.responses.store import ResponseStore, no_response
from service.api.openai.responses.tables import background_responses as rows
from service.api.routing import ApiRequest
from service.api.turn_response import TakeTurn, sse
from service.conversation.errors import InvalidRequest, NotFound, Unavailable
from service.conversation.sessions import Session, now
from service.conversation.settings import Settings
from service.storage.database import AnyRow, Database
from service.storage.idempotency import Idempotency
from service.storage.writes import Binder, Write
from service.streams.buffer import SEPARATOR
from service.streams.rpc import NoAnswer
from service.streams.running import RECHECK_SECONDS, StreamLost, StreamRef
from service.turns.generation import CANCELLED
from service.turns.requests import Answer, Opening


class Background:
    """One background response, as any replica sees it."""

    def __init__(self, request: ApiRequest, row: AnyRow) -> None:
        self._request = request
        self._running = request.running
        self._row = row
        self._stream = StreamRef(row.stream_id, row.seq)

    @classmethod
    async def find(cls, request: ApiRequest, response_id: str) -> "Background | None":
        row = await _row_where(request, rows.c.id == response_id) if response_id.isprintable() else None
        return cls(request, row) if row else None

    @property
    def was_stored(self) -> bool:
        return bool(self._row.status == "stored")

    async def view(self) -> View:
        """The response as it stands."""
        for pause in (0, RECHECK_SECONDS):  # A turn gives up its session a moment before it says how it ended.
            await asyncio.sleep(pause)
            session = await self._session()
            if session and self._row.status == "in_progress" and await self._running.is_running(session, self._stream):
                return await self._opened(session)
            with suppress(NotFound):
                return await read_stored(self._request, self._row.id)
            row = await _row_where(self._request, rows.c.id == self._row.id)
            if row is None or row.status == "stored":
                raise no_response()
            if row.status != "in_progress":
                return self._bare() | {"status": row.status, "error": row.error}
        return self._bare() | {"status": "failed", "error": {"code": "server_error", "message": StreamLost().message}}

    async def cancel(self) -> None:
        if self._row.status == "in_progress" and (session := await self._session()):
            await self._running.cancel(session, self._stream)

    async def forget(self) -> None:
        await self._request.services.database.execute(delete(rows).where(rows.c.id == self._row.id))

    def follow(self, position: int) -> Response:
        return FollowingResponse(self._request, self._events(position), _error_event)

    async def _events(self, position: int) -> AsyncGenerator[bytes, None]:
        """The turn's own events for as long as they can be had, and then one that holds the response as it ended."""
        if session := await self._session():
            with suppress(StreamLost):
                async for events in self._running.follow(session, self._stream, position):
                    position += events.count(SEPARATOR)
                    yield events
                return
        ended = await self.view()
        if ended["status"] == "in_progress":
            raise InvalidRequest(
                "These events cannot be had. Read the response without `stream`.", param="starting_after"
            )
        opening = [] if position else [("response.created", self._bare())]
        for number, (name, response) in enumerate([*opening, (last_event_name(ended), ended)], position):
            yield sse(name, {"type": name, "sequence_number": number, "response": response})

    async def _session(self) -> Session | None:
        with suppress(NotFound):
            return await self._request.own_session(self._row.session_id)
        return None

    async def _opened(self, session: Session) -> View:
        """As its first event has it, with the request's parameters."""
        with suppress(NoAnswer):
            if (page := await self._running.read(session, self._stream, 0, limit=1)) and page["events"]:
                return _response_in(page["events"].encode())
        return self._bare()

    def _bare(self) -> View:
        return unfinished(self._row.id, self._row.model, int(self._row.created_at.timestamp()), {"background": True})


class BackgroundResponse(DetachedResponse):
    """The response to the request that starts one. It answers, or begins its stream, as soon as the id is known."""

    def __init__(
        self, request: ApiRequest, run: TakeTurn, presenter: ResponsePresenter, key: str | None, *, stream: bool
    ) -> None:
        super().__init__(request, run, presenter, request.running.new_stream_id())
        self._stream = stream
        self._key = key
        self._database = request.services.database
        self._inserted: asyncio.Task[None] | None = None

    def _begin(self, opening: Opening) -> None:
        super()._begin(opening)
        if self._inserted is None:
            self._events.append(self._presenter.deltas([]))
            self._opened = _response_in(self._events.read(0, limit=1) or b"")
            row = {"id": self._opened["id"], "tenant": self._request.caller.tenant, "request_key": self._key}
            row |= {"stream_id": self._stream_id, "session_id": opening.session_id, "seq": opening.seq}
            row |= {"model": opening.model, "created_at": now(), "status": "in_progress", "error": None}
            self._inserted = asyncio.create_task(self._database.write(Write(_upsert, row)))

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._events.wait_for(0)
        if self._refusal:
            raise self._refusal
        assert self._inserted
        try:
            await self._inserted
        except Unavailable:
            self._turn.interrupt(CANCELLED)
            raise
        if self._stream:
            return await super()._respond(scope, receive, send)
        return await Json(self._opened, headers=self._presenter.stream_headers())(scope, receive, send)

    async def _answer(self, send: Any) -> Answer:
        try:
            answer = await super()._answer(send)
        except Exception as error:
            await self._end_as(*_ending(error))
            raise
        await self._end_as("stored")
        return answer

    async def _end_as(self, status: str, error: dict[str, str] | None = None) -> None:
        if self._inserted:
            with suppress(Unavailable):  # Readers then go by the session's lease, and by what is stored.
                await self._inserted
                ending = update(rows).where(rows.c.id == self._opened["id"]).values(status=status, error=error)
                await self._database.execute(ending)


async def start_or_join(
    request: ApiRequest, asked: Idempotency | None, run: TakeTurn, presenter: ResponsePresenter, *, stream: bool
) -> Response:
    """Start a background response, unless this request is a retry of one that has not failed."""
    key = hashlib.sha256(orjson.dumps(asked)).hexdigest() if asked else None
    if key and (row := await _row_where(request, rows.c.request_key == key)):
        first = Background(request, row)
        with suppress(NotFound):
            if (view := await first.view())["status"] != "failed":
                return first.follow(0) if stream else Json(view)
    return BackgroundResponse(request, run, presenter, key, stream=stream)


async def read_stored(request: ApiRequest, response_id: str) -> View:
    store = ResponseStore(request.services)
    stored = await store.get(request.caller.tenant, response_id)
    return response_view(response_id, *await store.read(await request.own_session(stored.session_id), stored))


async def expire_background(settings: Settings, database: Database) -> None:
    since = now() - timedelta(days=settings.implicit_session_days)
    await database.execute(delete(rows).where(rows.c.created_at < since))


async def _row_where(request: ApiRequest, condition: ColumnElement[bool]) -> AnyRow | None:
    query = select(rows).where(rows.c.tenant == request.caller.tenant, condition).order_by(rows.c.created_at.desc())
    return next(iter(await request.services.database.execute(query.limit(1))), None)


def _upsert(bind: Binder) -> UpdateBase:
    """A retry of a response that failed can have the same id."""
    row = bind.insert(rows, *rows.c.keys())
    return row.on_conflict_do_update(index_elements=["id"], set_=dict(row.excluded.items()))


def _ending(error: Exception) -> tuple[str, dict[str, str] | None]:
    fault = describe(error)[1]["error"]
    if fault["code"] == "turn_cancelled":
        return "cancelled", None
    # A refusal can quote the input, and no erase reaches this row.
    said = (
        f"The provider refused the request ({fault['code']})."
        if isinstance(error, InvalidRequest)
        else fault["message"]
    )
    return "failed", {"code": "server_error", "message": said}


def _response_in(event: bytes) -> View:
    response: View = orjson.loads(event.partition(b"\ndata: ")[2])["response"]
    return response


def _error_event(body: dict[str, Any]) -> bytes:
    error = body["error"]
    return sse(
        "error", {"type": "error", "error": error} | {name: error[name] for name in ("code", "message", "param")}
    )
