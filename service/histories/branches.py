"""Turns that name a place in a history instead of a session.

At the end of a free session the turn extends it. Anywhere else it branches, so it never waits for another turn and
never sees one. It also branches to name a user: what it continues may be a primer for many, and stays without an
owner. A turn with no place gets a new session, which commits with it.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from service.conversation.errors import Conflict, NotFound, Unavailable
from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Caller, Session, Surface
from service.conversation.settings import Settings
from service.erasure.eraser import Eraser
from service.providers.models import Models
from service.storage.database import Database
from service.storage.leases import Lease, Leases
from service.storage.log import insert_messages
from service.storage.sessions import Sessions, blank_session, insert_session
from service.storage.writes import Write
from service.turns.requests import TurnRequest


@frozen
class Place:
    """The history of a session through one message."""

    session_id: str
    seq: int
    epoch: int | None = None
    """Given where the place is void once the session has lost a message."""


class PlaceGone(NotFound):
    code = "history_not_found"

    def __init__(self) -> None:
        super().__init__("The history that this request continues has been erased, or has expired.")


class NewSessionLease(Lease):
    """A lease on a session that is not stored yet. Nobody else knows of it, so it needs no claim."""

    def __init__(self, database: Database, session: Session) -> None:
        super().__init__(database, session, token="")

    async def commit(self, after: Session, new: Sequence[StoredMessage], *also: Write) -> None:
        await self._database.write(insert_session(after), *insert_messages(after.tenant, new), *also)


class Branches:
    """Gives a turn the session that ends at its place."""

    def __init__(
        self, settings: Settings, database: Database, sessions: Sessions, eraser: Eraser, models: Models
    ) -> None:
        self._database = database
        self._sessions = sessions
        self._eraser = eraser
        self._models = models
        self._leases = Leases(settings.model_copy(update={"turn_wait_seconds": 0}), database, sessions)

    @asynccontextmanager
    async def hold(
        self, caller: Caller, surface: Surface, place: Place | None, request: TurnRequest
    ) -> AsyncIterator[Lease]:
        """A lease on a session that ends at `place`."""
        async with AsyncExitStack() as stack:
            lease: Lease | None
            if place is None and not request.needs_lease:
                lease = NewSessionLease(self._database, await self._blank(caller, surface, request))
            elif place is None or not (lease := await self._claim_end(stack, caller, surface, place, request)):
                branch = await stack.enter_async_context(self.stored(caller, surface, place, request))
                lease = await stack.enter_async_context(self._leases.hold(caller.tenant, branch.id))
            yield lease

    @asynccontextmanager
    async def stored(
        self, caller: Caller, surface: Surface, place: Place | None, request: TurnRequest
    ) -> AsyncIterator[Session]:
        """A new session that ends at `place`. It is erased if the block fails."""
        if place is None:
            session = await self._sessions.create(await self._blank(caller, surface, request))
        else:
            parent = await self._session_of(caller, place, request)
            own: dict[str, Any] = {"user": parent.user or request.user}
            if surface == "chat" or not place.seq:
                own["system"] = _system(surface, request)
            if not place.seq:
                model = await self._models.name(request.model)
                own |= {"metadata": {}, "title": None, "paused": False, "options": request.options, "model": model}
            session = await self._sessions.fork(parent, place.seq, surface=surface, **own)
        try:
            if place and place.epoch not in (None, session.epoch):
                raise PlaceGone
            yield session
        except BaseException:
            with suppress(Unavailable):
                await self._eraser.erase_session(session)
            raise

    @asynccontextmanager
    async def borrowed(
        self, caller: Caller, surface: Surface, place: Place | None, request: TurnRequest
    ) -> AsyncIterator[Session]:
        """A session that ends at `place`, only to be read."""
        if place is None:
            yield await self._blank(caller, surface, request)
        elif (session := await self._session_of(caller, place, request)).last_seq == place.seq:
            yield session
        else:
            async with self.stored(caller, surface, place, request) as branch:
                yield branch
            await self._eraser.erase_session(branch)

    async def _claim_end(
        self, stack: AsyncExitStack, caller: Caller, surface: Surface, place: Place, request: TurnRequest
    ) -> Lease | None:
        if not place.seq:
            return None
        async with AsyncExitStack() as attempt:
            try:
                lease = await attempt.enter_async_context(self._leases.hold(caller.tenant, place.session_id))
            except (Conflict, NotFound):
                return None
            session = lease.session
            if (session.last_seq, session.surface) != (place.seq, surface) or place.epoch not in (None, session.epoch):
                return None
            if request.user not in (None, session.user):
                return None
            stack.push_async_exit(attempt.pop_all())
            return lease

    async def _session_of(self, caller: Caller, place: Place, request: TurnRequest) -> Session:
        try:
            session = await self._sessions.get(caller.tenant, place.session_id)
        except NotFound:
            raise PlaceGone from None
        if place.epoch not in (None, session.epoch) or place.seq > session.last_seq:
            raise PlaceGone
        session.check_user(request.user)
        if place.epoch is None and place.seq:
            await self._sessions.touch(session)  # A client holds its id, so it must not expire while in use.
        return session

    async def _blank(self, caller: Caller, surface: Surface, request: TurnRequest) -> Session:
        return blank_session(
            caller.tenant,
            await self._models.name(request.model),
            surface=surface,
            system=_system(surface, request),
            user=request.user,
            options=request.options,
        )


def _system(surface: Surface, request: TurnRequest) -> str | None:
    """A response's instructions are kept with the response instead, so that deleting it erases them."""
    return (request.system or None) if surface == "chat" else None
