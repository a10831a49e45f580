"""A corpus: the index of one session's history, or of all a user's sessions, as a process holds it."""

import asyncio
import time
from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

import numpy as np

from service.context.window import index_from
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, Span
from service.recall.index import Index, extend_offloaded
from service.recall.passages import Batch, analyse_offloaded
from service.recall.store import TERMS, Segment, Store
from service.recall.vectors import PassageVectors, finish_in_thread
from service.search.vectors import unpack
from service.storage.activity import Activity

Key = tuple[str, ...]
"""A session's id, or a tenant and a user."""

_FEW_MESSAGES = 100
"""Analysing so many that are at hand is quicker than asking for the worker's segments."""
_INLINE_BYTES = 2**18
"""More vectors than this are loaded in a thread."""
_CORPUS_BYTES, _SOURCE_BYTES = 2500, 900
"""What the objects take beside their arrays."""
_AFTER = attrgetter("after")


@dataclass(slots=True)
class Source:
    """The messages that one session wrote, as far as the corpus may see them."""

    owner: str
    number: int
    base: str | None
    """The owner of the messages that come before its own, if it is a fork."""
    after: int
    through: int
    indexed_through: int
    passages: "array[int]" = field(default_factory=lambda: array("i"))
    """Their numbers in the index. The session's nth vector belongs to the nth of these."""


@dataclass(slots=True)
class _Embedded:
    """How many of a source's passages have their vectors loaded, and through which seq."""

    through: int
    count: int = 0


@dataclass(slots=True)
class _Pending:
    """Passages on their way into the index."""

    source: Source
    reached: int
    batches: list[Batch] = field(default_factory=list)

    @property
    def missing(self) -> Span:
        return Span(self.source.owner, self.reached, self.source.through)

    def add(self, batch: Batch, through: int) -> None:
        self.batches.append(batch)
        self.reached = through

    def add_stored(self, segment: Segment) -> None:
        if segment.after_seq <= self.reached < segment.through_seq:
            batch = Batch.from_bytes(segment.data, segment.passages)
            if segment.after_seq < self.reached or segment.through_seq > self.source.through:
                batch = batch.within(self.reached, self.source.through)
            self.add(batch, min(segment.through_seq, self.source.through))


class Corpus:
    """An index with its sources. Hold `lock` to change it or to use `vectors`. `index` is a value, and can be kept."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.generation = object()
        """Keys what is cached beside it, so that the corpus that follows an erase finds nothing from before."""
        self.lock = asyncio.Lock()
        self.index = Index()
        self.vectors: PassageVectors | None = None
        self.sources: dict[str, Source] = {}
        self.numbered: list[Source] = []
        self.stamp: tuple[Any, ...] = ()
        """Changes with the user's sessions, but for the one whose turn it is."""
        self.activity: Sequence[Activity] = ()
        """The user's, when their sessions were last read."""
        self.epochs: dict[str, int] = {}
        """Of each session that it has admitted."""
        self.newest: Session | None = None
        """The last of those. A search of a user's sessions is recorded as its usage."""
        self._admitted: deque[Session] = deque()
        """Those whose messages are not yet among its sources."""
        self._behind: dict[str, Source] = {}
        self._embedded: dict[str, _Embedded] = {}
        self._unembedded: dict[str, Source] = {}

    @property
    def nbytes(self) -> int:
        vectors = self.vectors.nbytes if self.vectors else 0
        return _CORPUS_BYTES + _SOURCE_BYTES * len(self.sources) + self.index.nbytes + 4 * self.index.size + vectors

    @property
    def is_complete(self) -> bool:
        """Whether all that it has admitted is indexed."""
        return not (self._admitted or self._behind)

    def is_within(self, sessions: Sequence[Session]) -> bool:
        """Whether all that it holds is still theirs, with nothing erased since."""
        return self.epochs.items() <= {session.id: session.epoch for session in sessions}.items()

    def has_indexed(self, session: Session, through_seq: int) -> bool:
        """For the session's own corpus, which is indexed in the order of its log."""
        if self.epochs.get(session.id) != session.epoch or session.id not in self.sources:
            return False
        reached = next(iter(self._behind.values()), self.sources[session.id]).indexed_through
        return reached >= min(through_seq, session.last_seq)

    def reach(self, session: Session) -> dict[str, int]:
        """The owners of the session's messages, each with the last seq of those."""
        reach, base, through = {session.id: session.last_seq}, session.base_id, session.fork_seq
        while base and (source := self.sources.get(base)):
            reach[base], base, through = through, source.base, source.after
        return reach

    def spans(self, session: Session, after: int, through: int) -> list[Span]:
        """Where the session's messages with `after < seq <= through` are stored, oldest first."""
        held = ((self.sources.get(owner), last) for owner, last in reversed(self.reach(session).items()))
        spans = (Span(each.owner, max(each.after, after), min(last, through)) for each, last in held if each)
        return [span for span in spans if span.after < span.through]

    def for_fork(self, fork: Session) -> "Corpus | None":
        """The start of a fresh fork's corpus, cut from this one of its parent's. Vectors are loaded anew."""
        shared = self.numbered[: bisect_left(self.numbered, fork.fork_seq, key=_AFTER)]
        if not (shared and self.is_complete and self.epochs == {fork.parent_id: fork.epoch}):
            return None
        corpus = Corpus((fork.id,))
        corpus.index = self.index.cut(self.index.count_through(fork.fork_seq))
        # Only the last source can still grow, so the two corpora share the others.
        last = shared.pop()
        through = min(last.through, fork.fork_seq)
        passages = last.passages[: bisect_left(last.passages, corpus.index.size)]
        corpus.numbered = [*shared, replace(last, through=through, indexed_through=through, passages=passages)]
        corpus.sources = dict(zip(self.sources, corpus.numbered, strict=False))
        corpus._unembedded = corpus.sources.copy()
        return corpus

    def head(self, session: Session, through_seq: int) -> Index:
        """The index without the session's messages after this seq, where nothing was added after those."""
        index = self.index
        if self.key == (session.id,):
            return index.head(index.count_through(through_seq))
        own = source.passages if (source := self.sources.get(session.id)) else ()
        later = len(own) - bisect_right(own, through_seq, key=index.seq_of)
        return index.head(index.size - later) if later and own[-later] == index.size - later else index

    def admit(self, session: Session) -> bool:
        """Take in a session's log. False if something was erased from it, and so the corpus is of no more use."""
        if self.epochs.get(session.id, session.epoch) != session.epoch:
            return False
        if session.last_seq:
            self.epochs[session.id], self.newest = session.epoch, session
            self._admitted.append(session)
        return True

    async def catch_up(self, store: Store, recent: Sequence[StoredMessage], seconds: float) -> list[StoredMessage]:
        """Index what was admitted: from the worker's segments, then from `recent` or, for `seconds`, from the log.

        Gives the messages that were taken from `recent`.
        """
        deadline = time.monotonic() + seconds
        while self._admitted:
            await self._add_sources(store, self._admitted[0])
            self._admitted.popleft()
        pending = {owner: _Pending(source, source.indexed_through) for owner, source in self._behind.items()}
        missing = [each.missing for each in pending.values()]
        if any(span.through - span.after > _FEW_MESSAGES or not _part_of(recent, span) for span in missing):
            for segment in await store.segments(TERMS, missing):
                pending[segment.session_id].add_stored(segment)
        taken: list[StoredMessage] = []
        unread = []
        for each in pending.values():
            if messages := _part_of(recent, each.missing):
                each.add(await analyse_offloaded(messages), each.source.through)
                taken += messages
            else:
                unread.append(each.missing)
        async for pieces in store.messages_in(unread):
            for span, read in pieces:
                pending[span.owner].add(await analyse_offloaded(read), span.through)
            if time.monotonic() > deadline:
                break
        await self._index(pending.values())
        return taken

    async def catch_up_vectors(self, store: Store, kind: str) -> None:
        lacking = [
            Span(owner, self._embedded.setdefault(owner, _Embedded(source.after)).through, source.through)
            for owner, source in self._unembedded.items()
            if source.passages
        ]
        stored = await store.segments(kind, lacking)
        if sum([len(segment.data) for segment in stored]) > _INLINE_BYTES or (stored and self.vectors is None):
            await finish_in_thread(lambda: self._add_vectors(stored))
        else:
            self._add_vectors(stored)

    async def _add_sources(self, store: Store, session: Session) -> None:
        """A source comes after all that it inherits from, so a fork of a known one needs no query."""
        if session.base_id in self.sources:
            self._extend(self.sources[session.base_id], session.fork_seq)
        elif session.base_id:
            base = None
            for span in await store.inherited_spans(session):
                self._add_source(span, base)
                base = span.owner
        self._add_source(Span(session.id, session.fork_seq, session.last_seq), session.base_id)

    def _add_source(self, span: Span, base: str | None) -> None:
        if (source := self.sources.get(span.owner)) is None:
            source = Source(span.owner, len(self.numbered), base, span.after, span.after, span.after)
            self.sources[span.owner] = source
            self.numbered.append(source)
        self._extend(source, span.through)

    def _extend(self, source: Source, through: int) -> None:
        if through > source.through:
            source.through = through
            self._behind[source.owner] = source

    async def _index(self, pending: Iterable[_Pending]) -> None:
        """Nothing goes in after a gap, so that a fork's passages stand in the order of its log."""
        ready = []
        for each in pending:
            ready.append(each)
            if each.reached < each.source.through:
                break
        first = self.index.size
        if owned := [Batch.joined(each.batches).owned_by(each.source.number) for each in ready if each.batches]:
            self.index = await extend_offloaded(self.index, owned)
        for each in ready:
            source, count = each.source, sum([len(batch.table) for batch in each.batches])
            source.passages.frombytes(np.arange(first, first + count, dtype=np.intc).tobytes())
            first += count
            if count:
                self._unembedded[source.owner] = source
            source.indexed_through = each.reached
            if each.reached == source.through:
                del self._behind[source.owner]

    def _add_vectors(self, stored: list[Segment]) -> None:
        for segment in stored:
            source, embedded = self.sources[segment.session_id], self._embedded[segment.session_id]
            skipped = embedded.count - segment.passages_before
            end = segment.passages_before + segment.passages
            if skipped >= 0 and (passages := source.passages[embedded.count : end]):
                vectors = unpack(segment.data, segment.passages)
                self.vectors = self.vectors or PassageVectors(vectors.shape[1])
                if vectors.shape[1] == self.vectors.width:
                    self.vectors.add(np.array(passages, np.int64), vectors[skipped : skipped + len(passages)])
                embedded.count += len(passages)
            if embedded.count >= end:
                embedded.through = segment.through_seq
            if embedded.count == len(source.passages):
                self._unembedded.pop(source.owner, None)


def _part_of(recent: Sequence[StoredMessage], span: Span) -> Sequence[StoredMessage]:
    """The span's messages, if `recent` is sure to hold them all."""
    part = recent[index_from(recent, span.after + 1) : index_from(recent, span.through + 1)]
    is_whole = len(part) == span.through - span.after and all(message.owner == span.owner for message in part)
    return part if is_whole else ()
