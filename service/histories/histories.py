"""The way in for turns that name no session: they name a place in a history, or send the whole history again."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from service.conversation.errors import NotFound
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Caller, Session, Surface
from service.erasure.eraser import Eraser
from service.histories.branches import Branches, Place, PlaceGone
from service.histories.checkpoints import Checkpoint, Checkpoints, Sender
from service.histories.digests import digest_of
from service.histories.recognition import Recognised, Recogniser, Resent
from service.histories.side_branches import RecentExchanges, left_behind
from service.storage.database import Database
from service.storage.leases import Lease
from service.storage.log import MessageLog
from service.storage.sessions import Sessions
from service.storage.writes import Write
from service.turns.requests import TurnRequest

T = TypeVar("T")
_Opener = Callable[[Caller, Surface, Place | None, TurnRequest], AbstractAsyncContextManager[T]]


@dataclass(slots=True)
class HeldTurn:
    """A turn that is ready to be taken: its session is held, and its request has all that the session lacks."""

    lease: Lease
    request: TurnRequest
    found: Recognised | None = None
    answered: tuple[Sequence[StoredMessage], str, Checkpoint] | None = None

    def insert_checkpoints(self, new: Sequence[StoredMessage]) -> list[Write]:
        """The rows by which a resent history is recognised next time."""
        if self.found is None:
            return []
        rows, digest, end = self.found.answered(self.lease.session, new)
        self.answered = new, digest, end
        return rows


class Histories:
    """Gives such a turn its session, and erases that session with what its client left behind."""

    def __init__(
        self, database: Database, sessions: Sessions, log: MessageLog, eraser: Eraser, branches: Branches
    ) -> None:
        self._database = database
        self._sessions = sessions
        self._eraser = eraser
        self._branches = branches
        self._checkpoints = Checkpoints(database)
        self._recogniser = Recogniser(self._checkpoints, sessions, log)
        self._exchanges = RecentExchanges()

    @asynccontextmanager
    async def hold(
        self, caller: Caller, surface: Surface, history: Place | Resent, request: TurnRequest
    ) -> AsyncIterator[HeldTurn]:
        """For a turn that is to be stored."""
        async with self._open(self._branches.hold, caller, surface, history, request, relating=True) as opened:
            held = HeldTurn(*opened)
            yield held
        if held.found and held.answered:
            new, digest, end = held.answered
            self._checkpoints.remember(held.found.sender, digest, end)
            self._exchanges.add(held.found.sender, held.lease.session.id, new)

    @asynccontextmanager
    async def borrow(
        self, caller: Caller, surface: Surface, history: Place | Resent, request: TurnRequest
    ) -> AsyncIterator[tuple[Session, TurnRequest]]:
        """A session with the stored part of the history, only to be read, and a request with the rest."""
        async with self._open(self._branches.borrowed, caller, surface, history, request) as (session, request, _):
            yield session, request

    @asynccontextmanager
    async def branch(
        self, caller: Caller, surface: Surface, history: Place | Resent, request: TurnRequest
    ) -> AsyncIterator[tuple[Session, TurnRequest]]:
        """As `borrow`, but the session is a new one, and is kept."""
        async with self._open(self._branches.stored, caller, surface, history, request) as (session, request, _):
            yield session, request

    async def erase(self, session: Session) -> None:
        """Erase any session. One that was resent takes its retries and side branches with it."""
        others = await left_behind(self._database, session) if session.surface in ("chat", "responses") else ()
        for stranger in {row.id for row in others if row.root_id != session.root_id}:
            with suppress(NotFound):
                await self._eraser.erase_session(await self._sessions.get(session.tenant, stranger))
        await self._eraser.erase_session(session, *(row.id for row in others))

    @asynccontextmanager
    async def _open(
        self,
        at: _Opener[T],
        caller: Caller,
        surface: Surface,
        history: Place | Resent,
        request: TurnRequest,
        *,
        relating: bool = False,
    ) -> AsyncIterator[tuple[T, TurnRequest, Recognised | None]]:
        if isinstance(history, Place):
            async with at(caller, surface, history, request) as opened:
                yield opened, request, None
            return
        sender = Sender(caller.tenant, request.user, digest_of((request.system or "").encode()))
        async with AsyncExitStack() as stack:
            found = await self._recogniser.recognise(sender, history)
            place = found.known.place
            if relating and not place and (related := self._exchanges.repeated_in(found)):
                # It joins that session's family and shares no message. A reply that it brings was written here.
                place = Place(related, 0)
                found = replace(found, known=replace(found.known, written=max(found.known.written, 1)))
            try:
                opened = await stack.enter_async_context(at(caller, surface, place, request))
            except PlaceGone:  # An erase came between the search and the claim.
                found = await self._recogniser.recognise(sender, history)
                opened = await stack.enter_async_context(at(caller, surface, found.known.place, request))
            yield opened, found.applied_to(request), found
