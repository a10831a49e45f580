"""Each partition's index in this process, kept in step with the database.

An index only proposes neighbours, which are then read from the database: a stale one can cost a hit, not cause one.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cachetools import TTLCache
from sqlalchemy import Row, bindparam, select, tuple_

from service.cache.agreement import LEAST_SAMPLE, Agreement, Matrix, learn
from service.cache.entries import ANSWERS, UNEXPIRED
from service.cache.index import STORED, VectorIndex, unpacked
from service.cache.reading import TERM
from service.cache.rule import NEIGHBOURS, Neighbour
from service.cache.tables import entries
from service.concurrency.single_flight import SingleFlight
from service.conversation.sessions import now
from service.storage.database import Database

_LATE_COMMIT_SECONDS = 2
"""A row that commits later than this after its `embedded_at` waits for the next stocktaking."""
_STOCKTAKING_SECONDS = 300
_IDLE_SECONDS = 1800
_PATIENCE_SECONDS = 1
_PAGE = 1000
_SAMPLE = 2000
_RELEARN_GROWTH = 0.25
_SHELF_COST = 4
"""An empty shelf's memory, in entries."""

_HERE = (entries.c.partition == bindparam("partition"), entries.c.embedder == bindparam("embedder"))
_PLACE = (entries.c.embedded_at, entries.c.id)
_CHOSEN = entries.c.id.in_(bindparam("ids", expanding=True))
_LIST = (
    select(*_PLACE)
    .where(*_HERE, UNEXPIRED, tuple_(*_PLACE) > tuple_(bindparam("since"), bindparam("after")))
    .order_by(*_PLACE)
    .limit(_PAGE)
)
_VECTORS = select(entries.c.id, entries.c.vector).where(_CHOSEN)
_TERMS = (entries.c.question_terms, entries.c.answer_terms)
_DETAILS = ANSWERS.add_columns(entries.c.question, *_TERMS).where(_CHOSEN)
_NEWEST = (
    select(entries.c.vector, *_TERMS)
    .where(*_HERE, entries.c.embedded_at > 0)
    .order_by(entries.c.embedded_at.desc())
    .limit(_SAMPLE)
)


@dataclass(slots=True)
class Shelf:
    partition: str
    index: VectorIndex
    agreement: Agreement = field(default_factory=Agreement)
    unlearnt: int = 0
    """Entries that came or went since `agreement` was learnt."""
    caught_up_at: float = 0
    stock_taken_at: float = 0


@dataclass(frozen=True, slots=True)
class Nearby:
    neighbours: list[Neighbour]
    rows: dict[str, Row[Any]]
    """Their answers, by id."""
    agreement: Agreement


class Shelves:
    def __init__(self, database: Database, embedder: str, most_entries: int) -> None:
        self._database = database
        self._embedder = embedder
        self._room = most_entries + 10_000
        self._shelves: TTLCache[str, Shelf] = TTLCache(self._room, _IDLE_SECONDS, getsizeof=self._size)
        self._upkeep: SingleFlight[None] = SingleFlight()

    async def near(self, partition: str, vector: Matrix) -> Nearby:
        """The nearest entries that still exist, and how to compare their answers."""
        shelf = await self._open(partition, len(vector))
        while found := shelf.index.nearest(vector, NEIGHBOURS):
            ids = [entry_id for entry_id, _, _ in found]
            rows = {row[0]: row for row in await self._database.execute(_DETAILS, ids=ids, now=now())}
            if len(rows) < len(found):
                shelf.index.remove(set(ids) - rows.keys())
                shelf.unlearnt += len(found) - len(rows)
            if len(rows) > len(found) / 2 or len(found) < NEIGHBOURS:
                neighbours = [_neighbour(rows[each[0]], each[1], each[2]) for each in found if each[0] in rows]
                return Nearby(neighbours, rows, shelf.agreement)
            # Most were gone, as after a purge: find out at once what else is.
            if not await self._kept_up(shelf, take_stock=True, wait=True):
                break
        return Nearby([], {}, shelf.agreement)

    async def aclose(self) -> None:
        await self._upkeep.cancel()

    async def _open(self, partition: str, dimensions: int) -> Shelf:
        shelf = self._shelves.get(partition)
        if shelf is None or shelf.index.dimensions != dimensions:
            shelf = self._shelves[partition] = Shelf(partition, VectorIndex(dimensions))
        if shelf.caught_up_at:
            await self._catch_up(shelf, shelf.caught_up_at - _LATE_COMMIT_SECONDS)
        if (stock_is_old := time.time() - shelf.stock_taken_at > _STOCKTAKING_SECONDS) or _has_outgrown(shelf):
            # A large shelf that is loaded serves well enough meanwhile.
            wait = not shelf.stock_taken_at or len(shelf.index.ids) <= _SAMPLE
            await self._kept_up(shelf, take_stock=stock_is_old, wait=wait)
        self._shelves[partition] = shelf
        return shelf

    async def _kept_up(self, shelf: Shelf, *, take_stock: bool, wait: bool) -> bool:
        """False if the work takes long. It then goes on, and the lookup makes do with what is there."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS if wait else 0):
                await self._upkeep.join(shelf.partition, lambda: self._keep_up(shelf, take_stock))
                return True
        return False

    async def _keep_up(self, shelf: Shelf, take_stock: bool) -> None:
        if take_stock:
            held = set(shelf.index.ids)
            gone = held - await self._catch_up(shelf, 0)
            shelf.index.remove(gone)
            shelf.unlearnt += len(gone)
            shelf.stock_taken_at = time.time()
        if _has_outgrown(shelf):
            shelf.unlearnt = 0
            rows = await self._database.execute(_NEWEST, partition=shelf.partition, embedder=self._embedder)
            shelf.agreement = await asyncio.to_thread(_learn_from, _fitting(rows, shelf))

    async def _catch_up(self, shelf: Shelf, since: float) -> set[str]:
        """Add what was embedded since then, and give all of its ids."""
        began, after, listed = time.time(), "", set[str]()
        here = {"partition": shelf.partition, "embedder": self._embedder}
        while page := await self._database.execute(_LIST, **here, since=since, after=after, now=now()):
            ids = [row[1] for row in page]
            listed.update(ids)
            if new := [entry_id for entry_id in ids if entry_id not in shelf.index.ids]:
                rows = _fitting(await self._database.execute(_VECTORS, ids=new), shelf)
                # Another lookup may have added them meanwhile.
                if rows := [row for row in rows if row.id not in shelf.index.ids]:
                    shelf.index.add([row.id for row in rows], unpacked([row.vector for row in rows]))
                    shelf.unlearnt += len(rows)
            if len(page) < _PAGE:
                break
            since, after = page[-1]
        shelf.caught_up_at = max(shelf.caught_up_at, began)
        return listed

    def _size(self, shelf: Shelf) -> int:
        return min(len(shelf.index.ids) + _SHELF_COST, self._room)


def _has_outgrown(shelf: Shelf) -> bool:
    size = len(shelf.index.ids)
    return size >= LEAST_SAMPLE and shelf.unlearnt >= _RELEARN_GROWTH * min(size, _SAMPLE)


def _fitting(rows: Sequence[Row[Any]], shelf: Shelf) -> list[Row[Any]]:
    """A provider can put another model, with vectors of another size, behind the same name."""
    return [row for row in rows if len(row.vector) == shelf.index.dimensions * STORED.itemsize]


def _learn_from(rows: Sequence[Row[Any]]) -> Agreement:
    if not rows:
        return Agreement()
    vectors, *texts = zip(*rows, strict=True)
    questions, answers = ([np.frombuffer(terms, TERM) for terms in text] for text in texts)
    return learn(unpacked(vectors), questions, answers)


def _neighbour(row: Row[Any], similarity: float, vector: Matrix) -> Neighbour:
    terms = np.frombuffer(row.question_terms, TERM), np.frombuffer(row.answer_terms, TERM)
    return Neighbour(row.id, similarity, vector, row.question, *terms, row.wrong)
