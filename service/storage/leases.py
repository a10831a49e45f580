"""One writer for each session, across processes.

The lease only keeps writers from wasting work. What keeps the log right is the fence at commit: it needs the lease's
token and the version that was read, so neither a paused process nor a skewed clock can commit out of turn.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from sqlalchemy import UpdateBase, bindparam, func, update

from service.conversation.errors import Conflict, Unavailable
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, is_id
from service.conversation.settings import Settings
from service.storage.database import Database
from service.storage.heartbeat import Heartbeat
from service.storage.log import appending
from service.storage.schema import sessions
from service.storage.sessions import LIVE, SESSION_COLUMNS, Sessions, no_session, to_session
from service.storage.writes import Binder, Write, guarded

_THIS = update(sessions).where(sessions.c.id == bindparam("session"))
_CLAIM = (
    _THIS.where(sessions.c.tenant == bindparam("owner"), LIVE, sessions.c.lease_until <= bindparam("now"))
    .values(lease_token=bindparam("token"), lease_until=bindparam("until"))
    .returning(*SESSION_COLUMNS)
)
# A claim lost in a crash only fails its commit, so it need not wait for the disk.
_CLAIM_UNSYNCED = _CLAIM.returning(func.set_config("synchronous_commit", "off", True))
_EXTEND = _THIS.where(sessions.c.lease_token == bindparam("token"), sessions.c.lease_until > 0).values(
    lease_until=bindparam("until")
)


def _fence(bind: Binder) -> UpdateBase:
    unchanged = (sessions.c.version == bind("version")) & (sessions.c.lease_token == bind("token"))
    return (
        update(sessions)
        .where(sessions.c.id == bind("id"))
        .values(
            version=guarded(sessions.c.version + 1, unchanged),
            last_seq=bind("last_seq"),
            history_tokens=sessions.c.history_tokens + bind("added_tokens"),
            pins=bind("pins"),
            updated_at=bind("now"),
            lease_until=0,
        )
    )


class Lease:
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
        }
        await self._database.write(Write(_fence, fence), *appending(before.tenant, new), *also)
        self.released = True

    async def extend(self, until: float) -> None:
        await self._database.read(_EXTEND, session=self.session.id, token=self._token, until=until)


class Leases:
    def __init__(self, settings: Settings, database: Database, sessions: Sessions) -> None:
        self._database = database
        self._sessions = sessions
        self._seconds = settings.lease_seconds
        self._patience = settings.turn_wait_seconds
        self._claim = _CLAIM_UNSYNCED if database.is_postgres else _CLAIM
        self._lines: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def hold(self, tenant: str, session_id: str) -> AsyncIterator[Lease]:
        """Wait in this process's line, then for any other process. No connection is held meanwhile."""
        if not is_id(session_id):
            raise no_session(session_id)
        deadline = time.monotonic() + self._patience
        line = self._lines.setdefault((tenant, session_id), asyncio.Lock())
        try:
            async with asyncio.timeout(self._patience):
                await line.acquire()
        except TimeoutError:
            raise self._busy() from None
        try:
            lease = await self._claim_by(deadline, tenant, session_id)
            heartbeat = Heartbeat(self._seconds, lambda: lease.extend(time.time() + self._seconds))
            try:
                yield lease
            finally:
                heartbeat.stop()
                if not lease.released:
                    with suppress(Unavailable):
                        await lease.extend(0)
        finally:
            line.release()

    async def _claim_by(self, deadline: float, tenant: str, session_id: str) -> Lease:
        token, pause = secrets.token_hex(8), 0.005
        while True:
            moment = time.time()
            rows = await self._database.read(
                self._claim, session=session_id, owner=tenant, token=token, now=moment, until=moment + self._seconds
            )
            if rows:
                return Lease(self._database, to_session(rows[0]), token)
            await self._sessions.get(tenant, session_id)
            if time.monotonic() >= deadline:
                raise self._busy()
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.2)

    def _busy(self) -> Conflict:
        return Conflict(
            f"Another turn held this session for {self._patience:g} seconds. Send this one again when it has ended.",
            code="conversation_locked",
        )
