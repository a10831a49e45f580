"""The turns that this process is running, and how any other process cancels or follows one.

A turn's events stay in the process that runs it. They cross Redis only when a client of another process asks for
them, so a detached turn that nobody resumes costs no more I/O than a plain one. A lease's token and a stream's id
both begin with the id of their process, which is how that process is found.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from cachetools import Cache, FIFOCache

from service.conversation.errors import Conflict
from service.conversation.frozen import frozen
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.storage.leases import PROCESS_ID_LENGTH, Leases
from service.storage.redis_client import RedisClient, abandon
from service.streams.buffer import SEPARATOR, EventBuffer
from service.streams.rpc import NoAnswer, Rpc
from service.turns.generation import CANCELLED
from service.turns.requests import Opening

ANSWER_SECONDS = 1.0
"""How long another process gets to answer. After that the database is asked what became of the turn."""
LONG_POLL_SECONDS = 3.0
"""How long a read waits for a new event. An empty answer shows the reader that the turn is still alive."""
BATCH_SECONDS = 0.02
"""Between two reads of one stream: about a frame of a screen, and it lets fast deltas share a trip through Redis."""
RECHECK_SECONDS = 0.25
"""Between the first two looks at the database, for a reader that cannot get the events."""
CANCEL_SECONDS = 5.0
"""How long a cancel waits for its turn to be stored."""
FAILURE_SECONDS = 24 * 3600
"""How long a session remembers that its latest detached turn failed: as long as a page is likely to stay open."""
FINISHED_BYTES = 16 * 2**20
"""Memory for the events of turns that have ended: about 500 replies. The oldest go first."""


class StreamLost(Conflict):
    """A turn's events cannot be had. What it stored, if anything, is in the database."""

    code = "turn_lost"

    def __init__(self) -> None:
        super().__init__("This turn ended without storing a reply, or its reply has been erased. Send it again.")


@frozen
class StreamRef:
    """Names a detached turn to any process."""

    id: str
    seq: int
    """Its reply's."""

    @property
    def process_id(self) -> str:
        return self.id[:PROCESS_ID_LENGTH]


@dataclass(slots=True, eq=False)
class RunningTurn:
    tenant: str
    stop: asyncio.Future[str]
    """Its result is the finish reason of a reply that is cut short."""
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    session_id: str | None = None
    opening: Opening | None = None
    stream_id: str | None = None
    """Set for a detached turn, as is `events`."""
    events: EventBuffer | None = None
    label: str | None = None
    """Set if the turn can be found by its session. `find` matches its start."""

    @property
    def stopped_by(self) -> str | None:
        return self.stop.result() if self.stop.done() else None

    def interrupt(self, reason: str) -> None:
        if not self.stop.done():
            self.stop.set_result(reason)


class RunningTurns:
    def __init__(self, settings: Settings, redis_client: RedisClient, leases: Leases) -> None:
        self._keep_seconds = settings.stream_keep_seconds
        self._redis = redis_client
        self._leases = leases
        self.rpc = Rpc(redis_client, leases.process_id, self._cancel_here, self._find_here, self._read_here)
        self._by_session: dict[tuple[str, str | None], list[RunningTurn]] = {}
        self._streams: dict[str, RunningTurn] = {}
        self._finished: Cache[str, RunningTurn] = FIFOCache(FINISHED_BYTES, _size)

    def new_stream_id(self) -> str:
        return self._leases.process_id + secrets.token_hex(8)

    @contextmanager
    def track(self, tenant: str) -> Iterator[RunningTurn]:
        """Register a turn while it runs."""
        loop = asyncio.get_running_loop()
        turn = RunningTurn(tenant, loop.create_future())
        try:
            yield turn
        finally:
            turn.ended.set()
            if siblings := self._by_session.get(place := (tenant, turn.session_id)):
                siblings.remove(turn)
                if not siblings:
                    del self._by_session[place]
            if turn.stream_id:
                with suppress(ValueError):  # It is larger than the whole cache.
                    self._finished[turn.stream_id] = self._streams.pop(turn.stream_id)
                loop.call_later(self._keep_seconds, self._finished.pop, turn.stream_id, None)

    def keep_events(self, turn: RunningTurn, stream_id: str, events: EventBuffer, label: str | None) -> None:
        """Let any process read a detached turn's events, until a while after its end."""
        turn.stream_id, turn.events, turn.label = stream_id, events, label
        self._streams[stream_id] = turn

    def place(self, turn: RunningTurn, session_id: str) -> None:
        """Say which session a turn belongs to, as soon as that is known. From then on it can be found and cancelled."""
        if turn.session_id is None:
            turn.session_id = session_id
            self._by_session.setdefault((turn.tenant, session_id), []).append(turn)

    async def cancel(self, session: Session, stream: StreamRef | None = None) -> bool:
        """Stop that stream's turn, or else whichever is running, and wait for its commit. False if there was none."""
        holder = await self._leases.holder(session.tenant, session.id)
        process_id = holder.process_id if holder and holder.is_live else self._leases.process_id
        arguments = session.tenant, session.id, stream and stream.id
        return bool(await self.rpc.call(process_id, self._cancel_here, CANCEL_SECONDS + ANSWER_SECONDS, *arguments))

    async def find(self, process_id: str, tenant: str, session_id: str, label: str) -> StreamRef | None:
        """The session's detached turn in that process, if its label starts so. Raises `NoAnswer`."""
        while found := await self.rpc.call(process_id, self._find_here, ANSWER_SECONDS, tenant, session_id, label):
            if found["seq"]:
                return StreamRef(**found)
            await asyncio.sleep(BATCH_SECONDS)  # Its prompt is still being built.
        return None

    async def follow(self, session: Session, stream: StreamRef, position: int) -> AsyncIterator[bytes]:
        """The stream's events from `position` to its end, with b"" while there is no news.

        If they cannot be had, it waits until the turn is over, and then raises `StreamLost`.
        """
        wait, pause = 0.0, RECHECK_SECONDS
        while True:
            try:
                page = await self.read(session, stream, position, wait)
                is_running = page and not page["ended"]
            except NoAnswer:
                page = None
                is_running = self.rpc.has_heard_from(stream.process_id) or await self.is_running(session, stream)
            if page and page["events"] is not None:
                yield (events := page["events"].encode())
                if page["ended"]:
                    return
                position, wait, pause = position + events.count(SEPARATOR), LONG_POLL_SECONDS, RECHECK_SECONDS
                await asyncio.sleep(BATCH_SECONDS)
            elif is_running:
                yield b""
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONG_POLL_SECONDS)  # Or many readers would add to an overload.
            else:
                raise StreamLost

    async def read(
        self, session: Session, stream: StreamRef, position: int, wait: float = 0, limit: int | None = None
    ) -> Any:
        """One page of `events` and whether they have `ended`. None if they expired, or anything was erased since."""
        arguments = stream.id, session.id, session.epoch, position, wait, limit
        return await self.rpc.call(stream.process_id, self._read_here, wait + ANSWER_SECONDS, *arguments)

    async def is_running(self, session: Session, stream: StreamRef) -> bool:
        """False is final: unless the turn has committed already, it never will."""
        while holder := await self._leases.holder(session.tenant, session.id):
            if holder.process_id != stream.process_id or holder.last_seq >= stream.seq:
                break
            if holder.is_live:
                return True
            try:  # After an outage of the database, or under heavy load, a healthy turn is late to renew its lease.
                if (page := await self.read(session, stream, 0, limit=0)) and not page["ended"]:
                    return True
            except NoAnswer:
                if self.rpc.has_heard_from(stream.process_id):
                    return True
            await self._leases.revoke_lapsed(session.id)
        return False

    async def note_failure(self, turn: RunningTurn) -> None:
        """A turn that failed left no row, so this is how a client that comes back without an event's id hears why."""
        if (opening := turn.opening) and turn.label:
            key, value = self._redis.key(opening.session_id, "failed_stream"), f"{turn.stream_id} {opening.seq}"
            await self._redis.try_call(lambda redis: redis.set(key, value, ex=FAILURE_SECONDS))

    async def last_failure(self, session: Session) -> StreamRef | None:
        """The session's latest detached turn, if it failed and nothing has been stored since."""
        noted = await self._redis.try_call(lambda redis: redis.get(self._redis.key(session.id, "failed_stream")))
        stream_id, _, seq = (noted or b" 0").decode().partition(" ")
        return StreamRef(stream_id, int(seq)) if int(seq) > session.last_seq else None

    def _turns_of(self, tenant: str, session_id: str) -> list[RunningTurn]:
        """The one that holds the session comes first, then those that wait for it."""
        return sorted(self._by_session.get((tenant, session_id), ()), key=lambda turn: turn.opening is None)

    async def _cancel_here(self, tenant: str, session_id: str, stream_id: str | None) -> bool:
        for turn in self._turns_of(tenant, session_id):
            if stream_id in (None, turn.stream_id):
                turn.interrupt(CANCELLED)
                with suppress(TimeoutError):
                    await asyncio.wait_for(turn.ended.wait(), CANCEL_SECONDS)
                return True
        return False

    async def _find_here(self, tenant: str, session_id: str, label: str) -> dict[str, Any] | None:
        for turn in self._turns_of(tenant, session_id)[:1]:
            if turn.label and turn.label.startswith(label):
                return {"id": turn.stream_id, "seq": turn.opening and turn.opening.seq}
        return None

    async def _read_here(
        self, stream_id: str, session_id: str, epoch: int, position: int, wait: float, limit: int | None
    ) -> dict[str, Any] | None:
        turn = self._streams.get(stream_id) or self._finished.get(stream_id)
        if not (turn and turn.events and turn.opening) or position > turn.events.count:
            return None
        if (turn.opening.session_id, turn.opening.epoch) != (session_id, epoch):
            return None
        if wait:
            with suppress(TimeoutError):
                await asyncio.wait_for(turn.events.wait_for(position), wait)
        events = turn.events.read(position, limit)
        return {"events": events if events is None else events.decode(), "ended": turn.events.ended}


@asynccontextmanager
async def open_running_turns(
    settings: Settings, redis_client: RedisClient, leases: Leases
) -> AsyncIterator[RunningTurns]:
    """Answers other processes meanwhile. The embedded Redis has none to hear from."""
    running = RunningTurns(settings, redis_client, leases)
    serving = asyncio.create_task(running.rpc.serve()) if settings.redis_url else None
    try:
        yield running
    finally:
        if serving:
            await abandon(serving)


def _size(turn: RunningTurn) -> int:
    """In bytes, with what Python adds to each event and what the turn's report takes."""
    return 4096 + (turn.events.nbytes + 48 * turn.events.count if turn.events else 0)
