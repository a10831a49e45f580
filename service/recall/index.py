"""An inverted index that grows by segments, none of which ever changes.

A posting is one integer, `term | passage | count` from the high bits down. So a segment is one sorted array, a
look-up is a binary search, and a merge is a sort.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from service.conversation.frozen import frozen
from service.recall.passages import COUNT_BITS, MOST_REPEATS, Batch, Ints, Rows
from service.recall.priors import Floats, Priors, priors_of

Ids = NDArray[np.int64]
"""Passages are numbered in the order that they were added."""

Number = TypeVar("Number", bound=np.generic)

_TERM_SHIFT = 32
_LOW_BITS = (1 << _TERM_SHIFT) - 1
_SMALL_SEGMENT = 32_768
"""Postings. Below this a merge costs less than searching one more segment would."""
_GROWTH = 16
"""Each segment is at least so many times the size of the next, so that there are few."""
_INLINE_POSTINGS = 100_000
"""Sorting this many takes about a millisecond. More go to a thread."""
_SEQ = Rows._fields.index("seq")
_SINCE_PAUSE = Priors._fields.index("since_pause")


class Postings(NamedTuple):
    term: Ids
    """A place in the terms that were asked for."""
    passage: Ids
    repeats: Ids


@frozen
class _Segment:
    first: int
    columns: Ints
    priors: Floats
    keys: Ids


@frozen
class Index:
    segments: tuple[_Segment, ...] = ()
    size: int = 0
    """How many passages it answers for. In a `head`, its segments hold more."""
    speakers: Mapping[int, int] = field(default_factory=dict)
    """The first passage of each speaker who has a name."""

    @property
    def nbytes(self) -> int:
        return sum([each.columns.nbytes + each.priors.nbytes + each.keys.nbytes for each in self.segments])

    def head(self, size: int) -> "Index":
        """A view of the first passages, which answers the same however the index has grown since. It cannot grow."""
        speakers = {speaker: first for speaker, first in self.speakers.items() if first < size}
        return Index(tuple([each for each in self.segments if each.first < size]), size, speakers)

    def cut(self, size: int) -> "Index":
        """The first passages, as an index that can grow."""
        head = self.head(size)
        if size in (0, self.size):
            return head
        *whole, last = head.segments
        keys = last.keys[last.keys & _LOW_BITS < size << COUNT_BITS]
        kept = size - last.first
        cut = _Segment(last.first, last.columns[:, :kept].copy(), last.priors[:, :kept].copy(), keys)
        return Index((*whole, cut), size, head.speakers)

    def extended(self, batch: Batch) -> "Index":
        if not (added := len(batch.table)):
            return self
        rows = batch.rows
        keys = batch.terms.astype(np.int64)
        keys >>= COUNT_BITS
        keys <<= _TERM_SHIFT
        keys |= batch.terms & (MOST_REPEATS - 1)
        keys |= (np.arange(self.size, self.size + added, dtype=np.uint32) << COUNT_BITS).repeat(rows.terms)
        keys.sort()
        columns = np.ascontiguousarray(batch.table.T)
        newest, kept = _Segment(self.size, columns, self._priors_of(columns), keys), self.unmerged(len(keys))
        for older in reversed(self.segments[kept:]):
            newest = _merged(older, newest)
        named = rows.speaker.nonzero()[0][::-1]
        speakers = dict(zip(rows.speaker[named].tolist(), (named + self.size).tolist(), strict=True))
        speakers.update(self.speakers)
        return Index((*self.segments[:kept], newest), self.size + added, speakers)

    def _priors_of(self, columns: Ints) -> Floats:
        """Of passages that follow its last."""
        if not self.segments:
            return priors_of(Rows(*columns), 0)
        last = self.segments[-1]
        rows = Rows(*np.concatenate((last.columns[:, -1:], columns), axis=1))
        return priors_of(rows, last.priors.item(_SINCE_PAUSE, -1))[:, 1:].copy()

    def unmerged(self, added: int) -> int:
        """How many segments stay as they are when this many postings are added. The rest merge with those."""
        kept = len(self.segments)
        while kept and (size := len(self.segments[kept - 1].keys)) < max(_SMALL_SEGMENT, _GROWTH * added):
            kept, added = kept - 1, added + size
        return kept

    def count_through(self, seq: int) -> int:
        """How many passages there are up to this seq, in an index of one session, whose seqs ascend."""
        return min(sum([bisect_right(segment.columns[_SEQ].data, seq) for segment in self.segments]), self.size)

    def seq_of(self, passage: int) -> int:
        segment = next(each for each in reversed(self.segments) if each.first <= passage)
        return int(segment.columns[_SEQ, passage - segment.first])

    def frequencies(self, terms: Iterable[int]) -> list[int]:
        """How many passages hold each term."""
        edges = self._edges(terms)
        places = reduce(np.add, [segment.keys.searchsorted(edges) for segment in self.segments] or [0 * edges])
        counts: list[int] = (places[1::2] - places[::2]).tolist()
        return counts

    def postings(self, terms: Ids, starts: Ids, ends: Ids) -> Postings:
        """Those of ascending `terms` in the passages from each start up to its end."""
        shifted = terms[:, None] << _TERM_SHIFT
        low, high = (shifted + (starts << COUNT_BITS)).ravel(), (shifted + (ends << COUNT_BITS)).ravel()
        keys = []
        for segment in self.segments:
            first = segment.keys.searchsorted(low)
            keys.append(segment.keys[_runs(first, segment.keys.searchsorted(high) - first)])
        return _unpacked(terms, np.concatenate(keys))

    def newest_postings(self, terms: Ids, limit: int) -> Postings:
        """At most `limit` for each of ascending `terms`, so that a common word costs no more in a long history."""
        edges, wanted = self._edges(terms.tolist()), [limit] * len(terms)
        keys = []
        for segment in reversed(self.segments):
            places = segment.keys.searchsorted(edges).tolist()
            for term, (first, end) in enumerate(zip(places[::2], places[1::2], strict=True)):
                taken = min(end - first, wanted[term])
                wanted[term] -= taken
                keys.append(segment.keys[end - taken : end])
        return _unpacked(terms, np.concatenate(keys))

    def _edges(self, terms: Iterable[int]) -> Ids:
        """The lowest key of each term, and the one after its highest."""
        ends = (0, self.size << COUNT_BITS)
        return np.array([term << _TERM_SHIFT | low for term in terms for low in ends], np.int64)

    def rows(self, passages: Ids | None = None) -> Rows:
        """The rows of ascending `passages`, or of all."""
        return Rows(*self._gathered([segment.columns for segment in self.segments], passages))

    def priors(self, passages: Ids | None = None) -> Priors:
        return Priors(*self._gathered([segment.priors for segment in self.segments], passages))

    def _gathered(self, tables: list[NDArray[Number]], passages: Ids | None) -> NDArray[Number]:
        """`tables` has one for each segment."""
        if passages is None:
            return (tables[0] if len(tables) == 1 else np.concatenate(tables, axis=1))[:, : self.size]
        if len(tables) == 1:
            return tables[0].take(passages, axis=1)
        firsts = [segment.first for segment in self.segments]
        cuts = [*passages.searchsorted(firsts).tolist(), len(passages)]
        parts = zip(tables, firsts, cuts, cuts[1:], strict=False)
        return np.concatenate([table.take(passages[low:high] - first, axis=1) for table, first, low, high in parts], 1)

    def written_within(self, periods: Ids) -> Ids:
        """`periods` holds the first minute of each period and the one after its last, ascending."""
        minutes = np.concatenate([Rows(*segment.columns).minute for segment in self.segments])[: self.size]
        return np.flatnonzero(periods.searchsorted(minutes, "right") & 1)


async def extend_offloaded(index: Index, batches: Sequence[Batch]) -> Index:
    """`index.extended` in a thread, where the sort or a merge that it sets off is large."""
    added = sum([len(batch.terms) for batch in batches])
    if added + sum([len(each.keys) for each in index.segments[index.unmerged(added) :]]) <= _INLINE_POSTINGS:
        return index.extended(Batch.joined(batches))
    return await asyncio.to_thread(lambda: index.extended(Batch.joined(batches)))


def _merged(older: _Segment, newer: _Segment) -> _Segment:
    keys = np.concatenate((older.keys, newer.keys))
    keys.sort(kind="stable")  # Linear on two sorted runs.
    columns = np.concatenate((older.columns, newer.columns), axis=1)
    return _Segment(older.first, columns, np.concatenate((older.priors, newer.priors), axis=1), keys)


def _runs(starts: Ids, lengths: Ids) -> Ids:
    """Every number from each start, for its length."""
    ends = lengths.cumsum()
    numbers: Ids = (starts + lengths - ends).repeat(lengths) + np.arange(ends[-1])
    return numbers


def _unpacked(terms: Ids, keys: Ids) -> Postings:
    term = terms.searchsorted(keys >> _TERM_SHIFT)
    return Postings(term, (keys & _LOW_BITS) >> COUNT_BITS, (keys & (MOST_REPEATS - 1)) + 1)
