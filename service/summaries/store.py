"""The summary store: every version in the database, and the current one cached in Redis and in the process."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import orjson
from cachetools import TTLCache
from sqlalchemy import UpdateBase, bindparam, exists, select, tuple_, update

from service.conversation.chapters import Chapter
from service.conversation.sessions import Session, Summary
from service.jobs.store import PENDING
from service.storage.database import AnyRow, Database
from service.storage.paging import Paging
from service.storage.redis_client import RedisClient
from service.storage.schema import jobs, sessions, summaries, summary_chapters
from service.storage.summaries import Source, insert_summary, summary_columns, to_chapter
from service.storage.writes import Binder, Write, guarded

REDIS_LIFETIME = timedelta(days=1)

_VERSIONS_A_READ = 200
"""Their chapters' ids are parameters of one statement."""

_VERSION = select(summaries).where(
    summaries.c.session_id == bindparam("session"), summaries.c.version == bindparam("version")
)
_NEWEST_WITHIN = (
    select(summaries)
    .where(summaries.c.session_id == bindparam("session"), summaries.c.through_seq <= bindparam("through"))
    .order_by(summaries.c.version.desc())
    .limit(1)
)
_EPOCH = select(sessions.c.epoch).where(sessions.c.id == bindparam("session"))


def _advance_version(bind: Binder) -> UpdateBase:
    unchanged = (sessions.c.epoch == bind("epoch")) & (sessions.c.summary_version == bind("previous"))
    return (
        update(sessions)
        .where(sessions.c.id == bind("id"))
        .values(
            summary_version=guarded(sessions.c.summary_version + 1, unchanged),
            summary_through=bind("through"),
            summary_covered_tokens=bind("covered"),
        )
    )


class SummaryStore:
    def __init__(self, database: Database, redis_client: RedisClient) -> None:
        self._database = database
        self._redis = redis_client
        self._cached: TTLCache[str, tuple[int, Summary]] = TTLCache(
            maxsize=1_000_000, ttl=60, getsizeof=lambda held: 500 + min(2 * len(held[1].text), 100_000)
        )
        self._earlier: TTLCache[tuple[str, int, int], list[Summary]] = TTLCache(maxsize=256, ttl=60)

    async def current(self, session: Session) -> Summary | None:
        """The version that the session's row names. A copy of any other version or epoch is never used."""
        if not session.summary_version:
            return None
        held = self._cached.get(session.id)
        if held and held[0] == session.epoch and held[1].version == session.summary_version:
            return held[1]
        return await self.fetch(session)

    async def within(self, session: Session, through: int) -> Summary | None:
        """The newest version that covers nothing after `through`, unless that would undo an operator's correction."""
        current = await self.current(session)
        if current is None or current.through_seq <= through or any(each.by_hand for each in current.chapters):
            return current
        key = (session.id, session.epoch, through)
        if (found := self._earlier.get(key)) is None:
            rows = await self._database.execute(_NEWEST_WITHIN, session=session.id, through=through)
            self._earlier[key] = found = [summary for _, summary in await self._with_chapters(rows)]
        return found[0] if found else None

    async def fetch(self, session: Session) -> Summary | None:
        """As `current`, but from Redis, which is refilled if it lacks that version."""
        if not session.summary_version:
            return None
        raw = await self._redis.try_call(lambda redis: redis.get(self._redis.key(session.id, "summary")))
        copy = orjson.loads(raw) if raw else {}
        if "chapters" in copy and copy.pop("epoch") == session.epoch and copy["version"] == session.summary_version:
            chapters = [Chapter(**each | {"as_of": datetime.fromisoformat(each["as_of"])}) for each in copy["chapters"]]
            summary = Summary.of(chapters, version=copy["version"], covered_tokens=copy["covered_tokens"])
            self._cached[session.id] = (session.epoch, summary)
            return summary
        stored = await self.version(session.id, session.summary_version)
        if stored:
            await self._publish(session, stored)
        return stored

    async def version(self, session_id: str, version: int, *, written_by: datetime | None = None) -> Summary | None:
        rows = await self._database.execute(_VERSION, session=session_id, version=version)
        found = await self._with_chapters([row for row in rows if written_by is None or row.created_at <= written_by])
        return found[0][1] if found else None

    async def current_of(self, listed: Sequence[Session]) -> dict[str, Summary]:
        """By session id, from the database: the summaries that these sessions' rows name."""
        named = {each.id: each.summary_version for each in listed if each.summary_version}
        owner, version = summaries.c.session_id, summaries.c.version
        wanted = owner.in_(named), tuple_(owner, version).in_(list(named.items()))
        rows = await self._database.execute(select(summaries).where(*wanted)) if named else ()
        return {row.session_id: summary for row, summary in await self._with_chapters(rows)}

    async def versions(self, session: Session, paging: Paging, after: int | None) -> list[tuple[AnyRow, Summary]]:
        own = select(summaries).where(summaries.c.session_id == session.id)
        return await self._with_chapters(await self._database.execute(paging.apply(own, summaries.c.version, after)))

    async def page(self, tenant: str | None, paging: Paging) -> list[tuple[AnyRow, Summary]]:
        """Each session's current summary. Its row also says whether work is `pending` for the session."""
        pending = exists().where(jobs.c.session_id == sessions.c.id, PENDING).label("pending")
        current = (summaries.c.session_id == sessions.c.id) & (summaries.c.version == sessions.c.summary_version)
        query = select(summaries, pending).join_from(sessions, summaries, current)
        if tenant is not None:
            query = query.where(sessions.c.tenant == tenant)
        return await self._with_chapters(await self._database.execute(paging.apply(query, sessions.c.id, paging.after)))

    async def corrected_since(self, session: Session, moment: datetime) -> bool:
        chapter = summary_chapters.c
        newer = select(chapter.id).where(chapter.session_id == session.id, chapter.by_hand, chapter.created_at > moment)
        return bool(await self._database.execute(newer.limit(1)))

    async def save(
        self, session: Session, summary: Summary, source: Source, new: Iterable[Chapter], *also: Write
    ) -> Session:
        """Store the next version and its new chapters. Raises `Stale` if a version or an erase came after `session`."""
        summary = replace(summary, version=session.summary_version + 1)
        compared = {"id": session.id, "epoch": session.epoch, "previous": session.summary_version}
        await self._database.write(
            Write(_advance_version, compared | {"through": summary.through_seq, "covered": summary.covered_tokens}),
            *insert_summary(session, summary, source, new),
            *also,
        )
        await self._publish(session, summary)
        return replace(session, **summary_columns(summary))

    async def _with_chapters(self, rows: Sequence[AnyRow]) -> list[tuple[AnyRow, Summary]]:
        """Each row with its summary, but for versions that an erase has taken since the rows were read."""
        found: dict[tuple[str, str], Chapter] = {}
        for start in range(0, len(rows), _VERSIONS_A_READ):
            some = rows[start : start + _VERSIONS_A_READ]
            query = select(summary_chapters).where(
                summary_chapters.c.session_id.in_({row.session_id for row in some}),
                summary_chapters.c.id.in_({each for row in some for each in row.chapters}),
            )
            found |= {(row.session_id, row.id): to_chapter(row) for row in await self._database.execute(query)}
        whole = []
        for row in rows:
            chapters = [found[key] for each in row.chapters if (key := (row.session_id, each)) in found]
            if len(chapters) == len(row.chapters):
                whole.append((row, Summary.of(chapters, version=row.version, covered_tokens=row.covered_tokens)))
        return whole

    async def _publish(self, session: Session, summary: Summary) -> None:
        self._cached[session.id] = (session.epoch, summary)
        if self._redis.is_embedded:  # It would hold a day's summaries in this process, without a limit.
            return
        fields = {name: getattr(summary, name) for name in ("version", "covered_tokens", "chapters")}
        key, copy = self._redis.key(session.id, "summary"), orjson.dumps(fields | {"epoch": session.epoch})
        await self._redis.try_call(lambda redis: redis.set(key, copy, ex=REDIS_LIFETIME))
        # An erase that ran just before this write has already cleared the key, and will not come back for it.
        if [row.epoch for row in await self._database.execute(_EPOCH, session=session.id)] != [session.epoch]:
            await self._redis.try_call(lambda redis: redis.delete(key))
