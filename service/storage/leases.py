"""One writer for each session, across processes.

The lease only keeps writers from wasting work. What keeps the log right is the fence at commit: it needs the lease's
token and the version that was read, so neither a paused process nor a skewed clock can commit out of turn.

A session's `lease_token` is the holder's token, followed by that of the process which has asked to be next, if any.
Giving the lease up drops the first, so a replica with a steady supply of turns cannot keep another waiting.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import BindParameter, Double, UpdateBase, bindparam, case, cast, func, select, update

from service.concurrency.heartbeat import Heartbeat
from service.conversation.errors import Conflict, Unavailable
from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, is_id
from service.conversation.settings import Settings
from service.storage.database import Database, Interrupted
from service.storage.log import insert_messages
from service.storage.schema import messages, sessions
from service.storage.sessions import LIVE, SESSION_COLUMNS, Sessions, no_session, to_session
from service.storage.writes import Binder, Stale, Write, guarded

TOKEN_LENGTH = 16
PROCESS_ID_LENGTH = 8
"""A token begins with the id of its process, so that others can tell where a turn is running."""
NO_PROCESS = "-" * PROCESS_ID_LENGTH
"""Holds a lease that has been revoked."""
LONGEST_PAUSE = 0.1
"""Seconds between tries for a lease that another process holds. A waiter that has slowed to this asks to be next."""
HANDOVER_SECONDS = 0.5
"""How long a freed lease is reserved for the process that asked to be next: several of its tries."""
COMMIT_RETRY_SECONDS = 2.0
"""How long a commit is tried again while the database is away."""

_HOLDER = func.substr(sessions.c.lease_token, 1, TOKEN_LENGTH)
_NOBODY_NEXT = func.length(sessions.c.lease_token) == TOKEN_LENGTH


def _release_values(handover_until: BindParameter[Any]) -> dict[str, Any]:
    return {
        "lease_token": func.substr(sessions.c.lease_token, TOKEN_LENGTH + 1),
        "lease_until": case((_NOBODY_NEXT, 0.0), else_=cast(handover_until, Double)),
    }


_THIS = update(sessions).where(sessions.c.id == bindparam("session"))
_MINE = bindparam("token") == _HOLDER
_CLAIM = (
    _THIS.where(sessions.c.tenant == bindparam("owner"), LIVE, (sessions.c.lease_until <= bindparam("now")) | _MINE)
    .values(lease_token=bindparam("token"), lease_until=bindparam("until"))
    .returning(*SESSION_COLUMNS)
)
# A claim lost in a crash only fails its commit, so it need not wait for the disk.
_CLAIM_UNSYNCED = _CLAIM.returning(func.set_config("synchronous_commit", "off", True))
_ASK_TO_BE_NEXT = _THIS.where(_NOBODY_NEXT, ~_MINE).values(lease_token=sessions.c.lease_token + bindparam("token"))
_EXTEND = _THIS.where(_MINE).values(lease_until=bindparam("until"))
_RELEASE = _THIS.where(_MINE).values(_release_values(bindparam("until")))
_REVOKE = (
    _THIS.where(sessions.c.lease_token != "", sessions.c.lease_until <= bindparam("now"))
    .values(lease_token=NO_PROCESS.ljust(TOKEN_LENGTH, "-"))
    .returning(sessions.c.id)
)
_HELD = select(sessions.c.lease_token, sessions.c.lease_until, sessions.c.last_seq).where(
    sessions.c.id == bindparam("session"), sessions.c.tenant == bindparam("owner"), LIVE
)
_STORED = select(messages.c.created_at, messages.c.body).where(
    messages.c.session_id == bindparam("session"), messages.c.seq == bindparam("seq")
)


def _fence(bind: Binder) -> UpdateBase:
    unchanged = (sessions.c.version == bind("version")) & _HOLDER.is_not_distinct_from(bind("token"))
    return (
        update(sessions)
        .where(sessions.c.id == bind("id"))
        .values(
            version=guarded(sessions.c.version + 1, unchanged),
            last_seq=bind("last_seq"),
            history_tokens=sessions.c.history_tokens + bind("added_tokens"),
            pins=bind("pins"),
            updated_at=bind("now"),
            **_release_values(bind("handover_until")),
        )
    )


@frozen
class Holder:
    """The process that last claimed a session."""

    process_id: str
    is_live: bool
    """False once the lease has lapsed, as it does when its process dies."""
    last_seq: int


class Lease:
    """The right to write to one session, with the session as it was when claimed."""

    def __init__(self, database: Database, session: Session, token: str) -> None:
        self.session = session
        self.released = False
        self._database = database
        self._token = token

    async def commit(self, after: Session, new: Sequence[StoredMessage], *also: Write) -> None:
        """Append `new` and give up the lease, in one durable step with `also`."""
        before = self.session
        fence = {
            "id": before.id,
            "version": before.version,
            "token": self._token,
            "last_seq": after.last_seq,
            "added_tokens": after.history_tokens - before.history_tokens,
            "pins": after.pins,
            "now": after.updated_at,
            "handover_until": time.time() + HANDOVER_SECONDS,
        }
        writes = (Write(_fence, fence), *insert_messages(before.tenant, new), *also)
        try:
            await self._database.write(*writes)
        except Unavailable as failure:
            await self._commit_again(writes, new[-1], failure)
        self.released = True

    async def _commit_again(self, writes: Sequence[Write], last: StoredMessage, failure: Unavailable) -> None:
        """Retry a commit that the database broke off. The fence lets it through once, so repeating is safe."""
        in_doubt, deadline = isinstance(failure, Interrupted), time.monotonic() + COMMIT_RETRY_SECONDS
        while time.monotonic() < deadline:
            try:
                try:
                    return await self._database.write(*writes)
                except Stale:
                    rows = await self._database.execute(_STORED, session=self.session.id, seq=last.seq)
                    if in_doubt and rows and tuple(rows[0]) == (last.created_at, last.body):
                        return None
                    raise
            except Unavailable as error:
                in_doubt = in_doubt or isinstance(error, Interrupted)
            await asyncio.sleep(0.1)
        if not in_doubt:
            raise failure
        raise Unavailable(
            "The database broke off while this was being stored, so it may or may not have been. Send it again with "
            "the same Idempotency-Key or `expected_seq`, or read the session's messages first.",
            code="outcome_unknown",
        )

    async def release(self) -> None:
        until = time.time() + HANDOVER_SECONDS
        await self._database.execute(_RELEASE, session=self.session.id, token=self._token, until=until)

    async def extend(self, until: float) -> None:
        await self._database.execute(_EXTEND, session=self.session.id, token=self._token, until=until)


class Leases:
    """Hands out leases, to one writer of a session at a time."""

    def __init__(self, settings: Settings, database: Database, sessions: Sessions) -> None:
        self._database = database
        self._sessions = sessions
        self.process_id = database.client_id[:PROCESS_ID_LENGTH]
        self._seconds = settings.lease_seconds
        self._wait_seconds = settings.turn_wait_seconds
        self._claim = _CLAIM_UNSYNCED if database.is_postgres else _CLAIM
        self._queues: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def hold(self, tenant: str, session_id: str) -> AsyncIterator[Lease]:
        """Hold the session's lease, after waiting for earlier writers. No connection is held meanwhile."""
        if not is_id(session_id):
            raise no_session(session_id)
        deadline = time.monotonic() + self._wait_seconds
        queue = self._queues.setdefault((tenant, session_id), asyncio.Lock())
        try:
            async with asyncio.timeout(self._wait_seconds):
                await queue.acquire()
        except TimeoutError:
            raise self._busy() from None
        try:
            lease = await self._claim_by(deadline, tenant, session_id)
            try:
                with Heartbeat(self._seconds, lambda: lease.extend(time.time() + self._seconds)):
                    yield lease
            finally:
                if not lease.released:
                    with suppress(Unavailable):
                        await lease.release()
        finally:
            queue.release()

    async def holder(self, tenant: str, session_id: str) -> Holder | None:
        """None if the session's last lease was released."""
        rows = await self._database.execute(_HELD, session=session_id, owner=tenant) if is_id(session_id) else ()
        if not (rows and rows[0].lease_token):
            return None
        token, until, last_seq = rows[0]
        return Holder(token[:PROCESS_ID_LENGTH], until > time.time(), last_seq)

    async def revoke_lapsed(self, session_id: str) -> bool:
        """Make sure that a lapsed lease never commits, as it could if its process woke. False if it has not lapsed."""
        return bool(await self._database.execute(_REVOKE, session=session_id, now=time.time()))

    async def _claim_by(self, deadline: float, tenant: str, session_id: str) -> Lease:
        token, pause = self.process_id + secrets.token_hex((TOKEN_LENGTH - PROCESS_ID_LENGTH) // 2), 0.005
        while True:
            moment = time.time()
            this = {"session": session_id, "owner": tenant, "token": token, "now": moment}
            if rows := await self._database.execute_prepared(self._claim, this | {"until": moment + self._seconds}):
                return Lease(self._database, to_session(rows[0]), token)
            await self._sessions.get(tenant, session_id)
            if time.monotonic() >= deadline:
                raise self._busy()
            if pause == LONGEST_PAUSE:
                await self._database.execute(_ASK_TO_BE_NEXT, session=session_id, token=token)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, LONGEST_PAUSE)

    def _busy(self) -> Conflict:
        return Conflict(
            f"Another turn held this session for {self._wait_seconds:g} seconds. Send this one again once it ends.",
            code="conversation_locked",
        )
