"""All that one search can reach, as a process holds it: one session's history, or one user's."""

import asyncio
import time
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, Span
from service.recall.analysis import Batch, analyse_aside
from service.recall.index import Index
from service.recall.store import TERMS, Segment, Store
from service.recall.vectors import STORED_AS, VectorIndex

Key = tuple[str, ...]
"""A session's id, or a tenant and a user."""

_FEW_MESSAGES = 32
_INLINE_TERMS = 20_000
_INLINE_BYTES = 2**18
_CORPUS_BYTES = 2500
_SOURCE_BYTES = 900
_SEQ = attrgetter("seq")


@dataclass(slots=True)
class Source:
    """The messages that one session wrote, as far as the corpus may see them."""

    owner: str
    number: int
    epoch: int
    through: int
    indexed_through: int
    embedded_through: int
    embedded: int = 0
    passages: "array[int]" = field(default_factory=lambda: array("i"))
    """Their numbers in the index. The session's nth vector belongs to the nth of these."""


class Corpus:
    """Hold `lock` to change it or to use `vectors`. `index` is a value, and can be kept."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.lock = asyncio.Lock()
        self.index = Index()
        self.vectors: VectorIndex | None = None
        self.sources: dict[str, Source] = {}
        self.numbered: list[Source] = []
        self.stamp: tuple[Any, ...] = ()
        """Of the user's other sessions, when they were last read."""
        self.is_prefetched = False
        self._behind: dict[str, Source] = {}

    @property
    def nbytes(self) -> int:
        vectors = self.vectors.nbytes if self.vectors else 0
        return _CORPUS_BYTES + _SOURCE_BYTES * len(self.sources) + self.index.nbytes + 4 * self.index.size + vectors

    def is_within(self, sessions: Sequence[Session]) -> bool:
        """Whether all that it holds is still theirs, with nothing erased since."""
        reach: dict[tuple[str, int], int] = {}
        for session in sessions:
            for span in session.spans():
                reach[span.owner, session.epoch] = max(reach.get((span.owner, session.epoch), 0), span.through)
        return all(reach.get((each.owner, each.epoch), 0) >= each.through for each in self.numbered)

    def admit(self, session: Session) -> bool:
        """Take in a session's spans. False if something was erased from them, and so the corpus is of no more use."""
        for span in session.spans():
            if (source := self.sources.get(span.owner)) is None:
                source = Source(span.owner, len(self.numbered), session.epoch, span.after, span.after, span.after)
                self.sources[span.owner] = source
                self.numbered.append(source)
            if source.epoch != session.epoch:
                return False
            if span.through > source.through:
                source.through = span.through
                self._behind[span.owner] = source
        return True

    async def catch_up(self, store: Store, recent: Sequence[StoredMessage], seconds: float) -> list[StoredMessage]:
        """Index what was admitted: from the worker's segments, then from `recent`, then for `seconds` from the log.

        Gives the messages that were taken from `recent`.
        """
        deadline = time.monotonic() + seconds
        missing = self._missing()
        if any(span.through - span.after > _FEW_MESSAGES or not _holds(recent, span) for span in missing):
            await self._add(self._stored_parts(await store.segments(TERMS, missing)))
            missing = self._missing()
        taken: list[StoredMessage] = []
        if unread := [span for span in missing if not _holds(recent, span)]:
            async for pieces in store.messages_in(unread):
                await self._add([(span, [await analyse_aside(messages)]) for span, messages in pieces])
                if time.monotonic() > deadline:
                    break
        for span in missing:
            if _holds(recent, span):
                low, high = (bisect_right(recent, seq, key=_SEQ) for seq in (span.after, span.through))
                await self._add([(span, [await analyse_aside(recent[low:high])])])
                taken += recent[low:high]
        return taken

    async def catch_up_vectors(self, store: Store, kind: str) -> None:
        lacking = [
            Span(source.owner, source.embedded_through, source.through)
            for source in self.numbered
            if source.embedded < len(source.passages)
        ]
        stored = await store.segments(kind, lacking)
        if sum([len(segment.data) for segment in stored]) > _INLINE_BYTES or (stored and self.vectors is None):
            await asyncio.to_thread(self._add_vectors, stored)
        else:
            self._add_vectors(stored)

    def _missing(self) -> list[Span]:
        return [Span(each.owner, each.indexed_through, each.through) for each in self._behind.values()]

    def _stored_parts(self, stored: list[Segment]) -> list[tuple[Span, list[Batch]]]:
        parts = []
        for owner, own in groupby(stored, attrgetter("session_id")):
            source, batches = self.sources[owner], []
            reached = source.indexed_through
            for segment in own:
                if segment.after_seq > reached:
                    break
                batch = Batch.from_bytes(segment.data, segment.passages)
                if segment.after_seq < reached or segment.through_seq > source.through:
                    batch = batch.within(reached, source.through)
                batches.append(batch)
                reached = min(segment.through_seq, source.through)
            if batches:
                parts.append((Span(owner, source.indexed_through, reached), batches))
        return parts

    async def _add(self, parts: list[tuple[Span, list[Batch]]]) -> None:
        if not parts:
            return
        first = self.index.size
        if sum([len(batch.terms) for _, batches in parts for batch in batches]) > _INLINE_TERMS:
            self.index = await asyncio.to_thread(self._extended, parts)
        else:
            self.index = self._extended(parts)
        for span, batches in parts:
            source, count = self.sources[span.owner], sum([len(batch.table) for batch in batches])
            source.passages.frombytes(np.arange(first, first + count, dtype=np.intc).tobytes())
            first += count
            source.indexed_through = span.through
            if span.through == source.through:
                del self._behind[span.owner]

    def _extended(self, parts: list[tuple[Span, list[Batch]]]) -> Index:
        owned = [Batch.joined(batches).owned_by(self.sources[span.owner].number) for span, batches in parts]
        return self.index.extended(Batch.joined(owned))

    def _add_vectors(self, stored: list[Segment]) -> None:
        for segment in stored:
            source = self.sources[segment.session_id]
            skipped = source.embedded - segment.passages_before
            end = segment.passages_before + segment.passages
            if skipped >= 0 and (passages := source.passages[source.embedded : end]):
                vectors = np.frombuffer(segment.data, STORED_AS).reshape(segment.passages, -1)
                self.vectors = self.vectors or VectorIndex(vectors.shape[1])
                if vectors.shape[1] == self.vectors.width:
                    self.vectors.add(np.array(passages, np.int64), vectors[skipped : skipped + len(passages)])
                source.embedded += len(passages)
            if source.embedded >= end:
                source.embedded_through = segment.through_seq


def _holds(recent: Sequence[StoredMessage], span: Span) -> bool:
    if not recent or recent[0].seq > span.after + 1:
        return False
    at = bisect_right(recent, span.after, key=_SEQ)
    return at < len(recent) and recent[at].owner == span.owner and recent[-1].seq >= span.through
