"""Each partition's vector index in this process, kept in step with the database.

An index only proposes neighbours, which are then read from the database: a stale one can cost a hit, not cause one.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
from cachetools import TTLCache
from sqlalchemy import Row, bindparam, select, tuple_

from service.cache.agreement import MIN_SAMPLE, Agreement, learn
from service.cache.analysis import TERM, Terms
from service.cache.decision import NEIGHBOURS, Neighbour
from service.cache.entries import ANSWERS, UNEXPIRED
from service.cache.tables import entries
from service.concurrency.single_flight import SingleFlight
from service.conversation.frozen import frozen
from service.conversation.sessions import now
from service.search.vectors import STORED_AS, VectorIndex, Vectors, unpack
from service.storage.database import Database

_LATE_COMMIT_SECONDS = 2
"""A row that commits later than this after its `embedded_at` waits for the next full sync."""
_FULL_SYNC_SECONDS = 300
"""How often an index is compared with all of its rows, to drop those that are gone."""
_IDLE_SECONDS = 1800
"""An index that is unused for so long is dropped."""
_SYNC_WAIT_SECONDS = 1
"""The longest that a lookup waits for a sync."""
_PAGE = 1000
"""Rows read at once."""
_SAMPLE = 2000
"""Agreement is learnt from so many of the newest entries."""
_RELEARN_SHARE = 0.25
"""It is learnt again once this share of them has changed."""
_EMPTY_INDEX_COST = 4
"""An empty index's memory, in entries."""
_SPARE_ENTRIES = 10_000
"""Room beyond `cache_max_entries`, which the worker enforces only once a minute."""

_IN_PARTITION = (entries.c.partition == bindparam("partition"), entries.c.embedder == bindparam("embedder"))
_ORDER = (entries.c.embedded_at, entries.c.id)
_CHOSEN = entries.c.id.in_(bindparam("ids", expanding=True))
_LIST = (
    select(*_ORDER)
    .where(*_IN_PARTITION, UNEXPIRED, tuple_(*_ORDER) > tuple_(bindparam("since"), bindparam("after")))
    .order_by(*_ORDER)
    .limit(_PAGE)
)
_VECTORS = select(entries.c.id, entries.c.vector).where(_CHOSEN)
_TERMS = (entries.c.question_terms, entries.c.answer_terms)
_DETAILS = ANSWERS.add_columns(*_TERMS).where(_CHOSEN)
_NEWEST = (
    select(entries.c.vector, *_TERMS)
    .where(*_IN_PARTITION, entries.c.embedded_at > 0)
    .order_by(entries.c.embedded_at.desc())
    .limit(_SAMPLE)
)


class PartitionIndex:
    """One partition's vectors, by entry id, and how its answers are compared."""

    def __init__(self, partition: str, width: int) -> None:
        self.partition = partition
        self.vectors = VectorIndex(width, approximate=True)
        self.numbers: dict[str, int] = {}
        self.agreement = Agreement()
        self.changes = 0
        """Entries that came or went since `agreement` was learnt."""
        self.caught_up_at = self.synced_at = 0.0
        self._ids: dict[int, str] = {}
        self._next_number = count()

    @property
    def should_relearn(self) -> bool:
        size = len(self.numbers)
        return size >= MIN_SAMPLE and self.changes >= _RELEARN_SHARE * min(size, _SAMPLE)

    def fitting(self, rows: Sequence[Row[Any]]) -> list[Row[Any]]:
        """The rows whose vectors have this index's width. A provider can put another model behind the same name."""
        return [row for row in rows if len(row.vector) == self.vectors.width * STORED_AS.itemsize]

    def add(self, rows: Sequence[Row[Any]]) -> None:
        if rows := [row for row in self.fitting(rows) if row.id not in self.numbers]:
            new = {next(self._next_number): row.id for row in rows}
            self.vectors.add(np.fromiter(new, np.int64), _vectors_of(rows))
            self._ids |= new
            self.numbers |= {entry_id: number for number, entry_id in new.items()}
            self.changes += len(new)

    def remove(self, ids: set[str]) -> None:
        if gone := [self.numbers.pop(entry_id) for entry_id in ids if entry_id in self.numbers]:
            self.vectors.remove(np.array(gone, np.int64))
            for number in gone:
                del self._ids[number]
            self.changes += len(gone)

    def nearest(self, vector: Vectors) -> dict[str, Vectors]:
        numbers = self.vectors.nearest(vector, NEIGHBOURS)
        return dict(zip(map(self._ids.__getitem__, numbers), self.vectors.vectors(numbers), strict=True))


@frozen
class Nearby:
    """The nearest entries that still exist, and how to compare their answers."""

    neighbours: list[Neighbour]
    rows: dict[str, Row[Any]]
    """Their answers, by id."""
    agreement: Agreement


class PartitionIndexes:
    """The indexes of the partitions in use."""

    def __init__(self, database: Database, embedder: str, max_entries: int) -> None:
        self._database = database
        self._embedder = embedder
        room = max_entries + _SPARE_ENTRIES
        self._indexes: TTLCache[str, PartitionIndex] = TTLCache(
            room, _IDLE_SECONDS, getsizeof=lambda index: min(len(index.numbers) + _EMPTY_INDEX_COST, room)
        )
        self._syncs: SingleFlight[None] = SingleFlight()

    async def near(self, partition: str, vector: Vectors) -> Nearby:
        index = await self._open(partition, len(vector))
        while found := index.nearest(vector):
            rows = {row.id: row for row in await self._database.execute(_DETAILS, ids=list(found), now=now())}
            index.remove(found.keys() - rows.keys())
            if len(rows) > len(found) / 2 or len(found) < NEIGHBOURS:
                neighbours = [_neighbour(rows[each], found[each], vector) for each in found if each in rows]
                return Nearby(neighbours, rows, index.agreement)
            # Most were gone, as after a purge: find out at once what else is.
            if not await self._try_sync(index, full=True, wait=True):
                break
        return Nearby([], {}, index.agreement)

    async def aclose(self) -> None:
        await self._syncs.cancel()

    async def _open(self, partition: str, width: int) -> PartitionIndex:
        index = self._indexes.get(partition)
        if index is None or index.vectors.width != width:
            index = self._indexes[partition] = PartitionIndex(partition, width)
        if index.caught_up_at:
            await self._catch_up(index, index.caught_up_at - _LATE_COMMIT_SECONDS)
        if (is_stale := time.time() - index.synced_at > _FULL_SYNC_SECONDS) or index.should_relearn:
            # A large index that is loaded serves well enough meanwhile.
            await self._try_sync(index, full=is_stale, wait=not index.synced_at or len(index.numbers) <= _SAMPLE)
        self._indexes[partition] = index
        return index

    async def _try_sync(self, index: PartitionIndex, *, full: bool, wait: bool) -> bool:
        """Sync, and say whether that ended in time. If not it goes on, and the lookup makes do with what is there."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SYNC_WAIT_SECONDS if wait else 0):
                await self._syncs.join(index.partition, lambda: self._sync(index, full))
                return True
        return False

    async def _sync(self, index: PartitionIndex, full: bool) -> None:
        if full:
            index.remove(set(index.numbers) - await self._catch_up(index, 0))
            index.synced_at = time.time()
        if index.should_relearn:
            index.changes = 0
            rows = await self._database.execute(_NEWEST, partition=index.partition, embedder=self._embedder)
            index.agreement = await asyncio.to_thread(_learn_from, index.fitting(rows))

    async def _catch_up(self, index: PartitionIndex, since: float) -> set[str]:
        """Add the entries that were embedded since then, and give all of their ids."""
        began, after, listed = time.time(), "", set[str]()
        here = {"partition": index.partition, "embedder": self._embedder}
        while page := await self._database.execute(_LIST, **here, since=since, after=after, now=now()):
            listed.update(row.id for row in page)
            if new := [row.id for row in page if row.id not in index.numbers]:
                index.add(await self._database.execute(_VECTORS, ids=new))
            if len(page) < _PAGE:
                break
            since, after = page[-1]
        index.caught_up_at = max(index.caught_up_at, began)
        return listed


def _vectors_of(rows: Sequence[Row[Any]]) -> Vectors:
    return unpack(b"".join(row.vector for row in rows), len(rows))


def _terms_of(row: Row[Any]) -> tuple[Terms, Terms]:
    return np.frombuffer(row.question_terms, TERM), np.frombuffer(row.answer_terms, TERM)


def _learn_from(rows: Sequence[Row[Any]]) -> Agreement:
    return learn(_vectors_of(rows), *zip(*map(_terms_of, rows), strict=True)) if rows else Agreement()


def _neighbour(row: Row[Any], vector: Vectors, query: Vectors) -> Neighbour:
    return Neighbour(row.id, float(vector @ query), vector, row.question, *_terms_of(row), row.wrong)
