"""Recognises a history that a client sends again, so that only its new messages are read, counted and stored.

Each reply leaves a checkpoint: the digest of the dialogue through it. A request goes on from its newest checkpoint, so
the session that serves it holds just what the client sent. Any erase deletes the checkpoints of its family.
"""

import hashlib
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, TypeVar

import orjson
from cachetools import LRUCache
from sqlalchemy import bindparam, func, select

from service.concurrency.offload import offload_if_large
from service.conversation.messages import NewMessage, StoredMessage
from service.conversation.sessions import Caller, Session, Surface
from service.histories.branches import Branches, Place, PlaceGone
from service.histories.digests import chained
from service.histories.tables import checkpoints
from service.storage.database import Database
from service.storage.leases import Lease
from service.storage.schema import sessions
from service.storage.writes import Write, insert_rows
from service.turns.requests import TurnRequest

T = TypeVar("T")
_Opener = Callable[[Caller, Surface, Place | None, TurnRequest], AbstractAsyncContextManager[T]]

OPENING_REPLIES = 2
"""Strangers can share a dialogue this far. Where two do, neither is given the other's session."""
LONGEST_TEMPLATE = 32
"""Up to this many messages that were not written here may be an application's examples, sent for every user."""
LARGEST_FAMILY = 200
"""Erasing reads a whole family, and a fork reads through its ancestors. Past this many, a history is copied."""
_REMEMBERED = 20_000

_FIND = (
    select(checkpoints, sessions.c.root_id, sessions.c.last_seq, sessions.c.lease_until)
    .join_from(checkpoints, sessions)
    .where(checkpoints.c.tenant == bindparam("tenant"), checkpoints.c.digest == bindparam("digest"))
    .order_by(checkpoints.c.session_id.desc())
    .limit(16)
)
_FAMILY_SIZE = select(func.count()).select_from(
    select(sessions.c.id).where(sessions.c.root_id == bindparam("root")).limit(LARGEST_FAMILY).subquery()
)


@dataclass(frozen=True, slots=True)
class Resent:
    """A whole dialogue as a client sent it. Only the part that is not recognised is ever read."""

    surface: Surface
    entries: Sequence[Any]
    last_reply: int
    """Where the newest reply begins in `entries`, or 0."""
    read: Callable[[int], list[NewMessage]]
    """Checks the entries from that one on, and gives their messages."""
    base: Place | None = None
    """What the entries follow."""


@dataclass(frozen=True, slots=True)
class Recognised:
    place: Place | None
    messages: list[NewMessage]
    """All that follows `place`."""
    marks: list[tuple[int, str]]
    """The index and digest of each reply in `messages` that has no checkpoint."""
    digest: str
    depth: int

    def applied_to(self, request: TurnRequest) -> TurnRequest:
        """What follows the last reply is to be answered. The rest is history."""
        messages = self.messages
        replies = (at for at in reversed(range(len(messages))) if messages[at].body["role"] == "assistant")
        cut = min(next(replies, -1) + 1, len(messages) - 1)
        return replace(request, earlier=messages[:cut], messages=messages[cut:], keep_unsummarised=True)


@dataclass(frozen=True, slots=True)
class _Checkpoint:
    place: Place | None
    """None where the dialogue is known, but its session is not to be shared."""
    depth: int


@dataclass(slots=True)
class HeldTurn:
    """A turn that is ready to be taken: its session is held, and its request has all that the session lacks."""

    lease: Lease
    request: TurnRequest
    found: Recognised | None = None
    end: tuple[str, _Checkpoint] | None = None

    def insert_checkpoints(self, stored: Sequence[StoredMessage]) -> list[Write]:
        """The rows by which the history is recognised next time, where it was resent."""
        if not (found := self.found):
            return []
        session, digest = self.lease.session, chained(found.digest, stored[-1].body)
        self.end = digest, _Checkpoint(Place(session.id, stored[-1].seq, session.epoch), found.depth + 1)
        return _marking(found, session, stored, digest)


class Histories:
    """Finds the session for a turn that names a place or resends its history."""

    def __init__(self, database: Database, branches: Branches) -> None:
        self._database = database
        self._branches = branches
        # Both only save time: the first holds what can be computed, and the second is checked at the claim.
        self._digests: LRUCache[bytes, str] = LRUCache(_REMEMBERED)
        self._ends: LRUCache[str, _Checkpoint] = LRUCache(_REMEMBERED)

    @asynccontextmanager
    async def hold(
        self, caller: Caller, surface: Surface, history: Place | Resent, request: TurnRequest
    ) -> AsyncIterator[HeldTurn]:
        """For a turn that is to be stored."""
        async with self._open(self._branches.hold, caller, surface, history, request) as opened:
            held = HeldTurn(*opened)
            yield held
        if held.end and held.end[1].depth > OPENING_REPLIES:
            self._ends[held.end[0]] = held.end[1]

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

    @asynccontextmanager
    async def _open(
        self, at: _Opener[T], caller: Caller, surface: Surface, history: Place | Resent, request: TurnRequest
    ) -> AsyncIterator[tuple[T, TurnRequest, Recognised | None]]:
        async with AsyncExitStack() as stack:

            async def attempt() -> tuple[T, TurnRequest, Recognised | None]:
                if isinstance(history, Place):
                    return await stack.enter_async_context(at(caller, surface, history, request)), request, None
                found = await self._recognise(caller.tenant, history, request.user)
                opened = await stack.enter_async_context(at(caller, surface, found.place, request))
                return opened, found.applied_to(request), found

            try:
                opened = await attempt()
            except PlaceGone:  # An erase came between the search and the claim.
                opened = await attempt()
            yield opened

    async def _recognise(self, tenant: str, resent: Resent, user: str | None) -> Recognised:
        seed = hashlib.sha256(orjson.dumps((tenant, resent.surface, user, resent.base))).hexdigest()
        before, whole = await offload_if_large(len(resent.entries) * 4, lambda: _as_sent(seed, resent))
        found = None
        if resent.last_reply and (digest := self._digests.get(before)):
            # The usual case: the last request again, with its reply and something new.
            messages, digests = await _read(resent, resent.last_reply, digest)
            known = await self._find(tenant, digests[1], user) if len(messages) > 1 else None
            if known and known.place:
                found = _following(known.place, known.depth, messages, digests, 1, 1)
        found = found or await self._search(tenant, resent, user, seed)
        self._digests[whole] = found.digest
        return found

    async def _search(self, tenant: str, resent: Resent, user: str | None, seed: str) -> Recognised:
        messages, digests = await _read(resent, 0, seed)
        ends = [end for end in range(1, len(messages)) if messages[end - 1].body["role"] == "assistant"]
        # The replies before a known one are known too, so the newest is found by halving.
        low, high, best, end = 0, len(ends), None, 0
        while low < high:
            middle = high - 1 if high == len(ends) else (low + high) // 2
            if known := await self._find(tenant, digests[ends[middle]], user):
                low, best, end = middle + 1, known, ends[middle]
            else:
                high = middle
        if best and best.place:
            return _following(best.place, best.depth, messages, digests, end, end)
        depth = best.depth if best else 0
        # A copy of a long history takes over its checkpoints. A copy of a common opening has no need to.
        return _following(resent.base, depth, messages, digests, 0, end if end <= LONGEST_TEMPLATE else 0)

    async def _find(self, tenant: str, digest: str, user: str | None) -> _Checkpoint | None:
        if held := self._ends.pop(digest, None):
            return held
        if not (rows := await self._database.execute(_FIND, tenant=tenant, digest=digest)):
            return None
        free = next((row for row in rows if row.seq == row.last_seq and row.lease_until < time.time()), None)
        row = free or rows[0]
        common = len(rows) > 1 and row.depth <= OPENING_REPLIES if row.depth else row.seq <= LONGEST_TEMPLATE
        shared = user is not None or not common
        if shared and not free:
            shared = (await self._database.execute(_FAMILY_SIZE, root=row.root_id))[0][0] < LARGEST_FAMILY
        return _Checkpoint(Place(row.session_id, row.seq, row.epoch) if shared else None, row.depth)


def _marking(found: Recognised, session: Session, stored: Sequence[StoredMessage], digest: str) -> list[Write]:
    own = {"tenant": session.tenant, "session_id": session.id, "epoch": session.epoch}
    rows = [own | {"digest": mark, "seq": stored[at].seq, "depth": found.depth} for at, mark in found.marks]
    return insert_rows(checkpoints, [*rows, own | {"digest": digest, "seq": stored[-1].seq, "depth": found.depth + 1}])


def _as_sent(seed: str, resent: Resent) -> tuple[bytes, bytes]:
    """Hashes of the entries before the last reply and of all, at the speed of C rather than message by message."""
    cut = resent.last_reply
    hashed = hashlib.sha256(seed.encode())
    if cut:
        hashed.update(memoryview(orjson.dumps(resent.entries[:cut]))[1:-1])
        hashed.update(b",")
    before = hashed.digest()
    hashed.update(memoryview(orjson.dumps(resent.entries[cut:]))[1:-1])
    hashed.update(b",")
    return before, hashed.digest()


async def _read(resent: Resent, start: int, digest: str) -> tuple[list[NewMessage], list[str]]:
    """The messages from `start` on, and the digest before each and after the last."""

    def work() -> tuple[list[NewMessage], list[str]]:
        messages = resent.read(start)
        return messages, list(accumulate((message.body for message in messages), chained, initial=digest))

    return await offload_if_large((len(resent.entries) - start) * 100, work)


def _following(
    place: Place | None, depth: int, messages: list[NewMessage], digests: list[str], stored: int, marked: int
) -> Recognised:
    """The first `stored` of the messages are at `place`, and the first `marked` need no checkpoints."""
    replies = (at for at in range(marked, len(messages)) if messages[at].body["role"] == "assistant")
    return Recognised(place, messages[stored:], [(at - stored, digests[at + 1]) for at in replies], digests[-1], depth)
