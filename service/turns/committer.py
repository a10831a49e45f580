"""Commits new messages together with the work that they make due."""

from collections.abc import Sequence

from service.context.shares import Shares
from service.conversation.errors import NotFound
from service.conversation.messages import StoredMessage
from service.conversation.options import ContextOptions
from service.conversation.sessions import Pin, Session
from service.jobs.queue import Queue
from service.jobs.store import enqueue
from service.profiles.profiles import Profiles
from service.recall.memory import Memory
from service.storage.activity import note_change
from service.storage.leases import Lease
from service.storage.sessions import Sessions
from service.storage.writes import Stale, Write
from service.summaries.summariser import Summariser
from service.turns.recent_messages import RecentMessageCache


class Committer:
    """Stores messages, enqueues the jobs that they make due, and notifies the worker."""

    def __init__(
        self,
        summariser: Summariser,
        memory: Memory,
        profiles: Profiles,
        recent: RecentMessageCache,
        queue: Queue,
        sessions: Sessions,
    ) -> None:
        self._sessions = sessions
        self._summariser = summariser
        self._memory = memory
        self._profiles = profiles
        self._recent = recent
        self._queue = queue

    async def commit(
        self,
        lease: Lease,
        new: Sequence[StoredMessage],
        pins: tuple[Pin, ...],
        options: ContextOptions,
        writes: Sequence[Write],
        *,
        shares: Shares | None = None,
        summarise: bool = True,
        cache_job: bool = False,
    ) -> Session:
        before = lease.session
        after = before.with_messages(new, pins)
        summary = await self._summariser.job_if_due(after, options, shares, new[-1]) if summarise else None
        index = enqueue(after, "index") if self._memory.index_due(before, after.last_seq, options) else None
        cache = enqueue(after, "cache") if cache_job else None
        for_user = note_change(after) + self._profiles.writes_for(after, options, at_fold=summary is not None)
        after = await self._store(lease, after, new, [*writes, *for_user, *filter(None, (summary, index, cache))])
        self._recent.extend(after, new)
        if summary or index or cache:
            self._queue.notify()
        return after

    async def _store(
        self, lease: Lease, after: Session, new: Sequence[StoredMessage], writes: Sequence[Write]
    ) -> Session:
        """Commit on top of any change of settings or pins since the claim. Only an erase undoes the messages."""
        while True:
            before, pins = lease.session, after.pins
            try:
                await lease.commit(after, new, *writes)
                return after
            except Stale as stale:
                try:
                    now = await self._sessions.get(before.tenant, before.id)
                except NotFound:
                    raise stale from None
                if now.version == before.version or (now.epoch, now.last_seq) != (before.epoch, before.last_seq):
                    raise
            dropped, added = set(before.pins) - set(pins), [pin for pin in pins if pin not in before.pins]
            lease.session = now
            after = now.with_messages(new, (*(pin for pin in now.pins if pin not in dropped), *added))
