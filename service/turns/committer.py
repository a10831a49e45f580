"""Commits new messages together with the work that they make due."""

from collections.abc import Sequence

from service.context.shares import Shares
from service.conversation.messages import StoredMessage
from service.conversation.options import ContextOptions
from service.conversation.sessions import Pin, Session
from service.jobs.queue import Queue
from service.jobs.store import enqueue
from service.recall.memory import Memory
from service.storage.leases import Lease
from service.storage.writes import Write
from service.summaries.summariser import Summariser
from service.turns.recent_messages import RecentMessageCache


class Committer:
    """Stores messages, enqueues the jobs that they make due, and notifies the worker."""

    def __init__(self, summariser: Summariser, memory: Memory, recent: RecentMessageCache, queue: Queue) -> None:
        self._summariser = summariser
        self._memory = memory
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
        cache_job: bool = False,
    ) -> Session:
        before = lease.session
        after = before.with_messages(new, pins)
        summary = await self._summariser.owed(after, options, shares)
        index = enqueue(after, "index") if self._memory.index_due(before, after.last_seq, options) else None
        cache = enqueue(after, "cache") if cache_job else None
        await lease.commit(after, new, *writes, *filter(None, (summary, index, cache)))
        self._recent.extend(after, new)
        if summary or index or cache:
            self._queue.notify()
        return after
