"""An inverted index that grows by segments, none of which ever changes.

A posting is one integer, `term | passage | count` from the high bits down. So a segment is one sorted array, a
look-up is a binary search, and a merge is a sort.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from service.recall.analysis import COUNT_BITS, MOST_REPEATS, Batch, Ints, Rows

Ids = NDArray[np.int64]
"""Passages are numbered in the order that they were added."""

_TERM_SHIFT = 32
_LOW_BITS = (1 << _TERM_SHIFT) - 1
# Below this size a merge costs less than searching one more segment would.
_SMALL_SEGMENT = 8192
_GROWTH = 16
_INLINE_POSTINGS = 100_000
_SEQ = Rows._fields.index("seq")


@dataclass(frozen=True, slots=True)
class Postings:
    term: Ids
    """A place in the terms that were asked for."""
    passage: Ids
    count: Ids


@dataclass(frozen=True, slots=True)
class _Segment:
    first: int
    columns: Ints
    keys: Ids


@dataclass(frozen=True, slots=True)
class Index:
    segments: tuple[_Segment, ...] = ()
    size: int = 0
    speakers: frozenset[int] = frozenset()

    @property
    def nbytes(self) -> int:
        return sum([segment.columns.nbytes + segment.keys.nbytes for segment in self.segments])

    @property
    def mean_terms(self) -> float:
        return max(sum([len(segment.keys) for segment in self.segments]) / self.size, 1)

    def extended(self, batch: Batch) -> "Index":
        if not (added := len(batch.table)):
            return self
        rows = batch.rows
        keys = batch.terms.astype(np.int64)
        counts = keys & (MOST_REPEATS - 1)
        keys >>= COUNT_BITS
        keys <<= _TERM_SHIFT
        keys |= counts
        keys |= (np.arange(self.size, self.size + added) << COUNT_BITS).repeat(rows.terms)
        keys.sort()
        newest, kept = _Segment(self.size, np.ascontiguousarray(batch.table.T), keys), self.kept_after(len(keys))
        for older in reversed(self.segments[kept:]):
            newest = _merged(older, newest)
        speakers = self.speakers.union(rows.speaker.tolist()) - {0}
        return Index((*self.segments[:kept], newest), self.size + added, speakers)

    def kept_after(self, added: int) -> int:
        """How many segments stay as they are when this many postings are added. The rest merge with those."""
        kept = len(self.segments)
        while kept and (size := len(self.segments[kept - 1].keys)) < max(_SMALL_SEGMENT, _GROWTH * added):
            kept, added = kept - 1, added + size
        return kept

    def count_through(self, seq: int) -> int:
        """For one session's passages, whose seqs ascend."""
        return sum([bisect_right(segment.columns[_SEQ].data, seq) for segment in self.segments])

    def frequencies(self, terms: Iterable[int], among: int) -> list[int]:
        """How many of the first `among` passages hold each term."""
        edges = np.array([term << _TERM_SHIFT | low for term in terms for low in (0, among << COUNT_BITS)], np.int64)
        places = np.zeros(len(edges), np.int64)
        for segment in self.segments:
            places += segment.keys.searchsorted(edges)
        counts: list[int] = (places[1::2] - places[::2]).tolist()
        return counts

    def newest_holders(self, term: int, among: int, limit: int) -> list[int]:
        """At most `limit` of the first `among` passages. For one term, plain Python is quicker than numpy."""
        low = term << _TERM_SHIFT
        holders: list[int] = []
        for segment in reversed(self.segments):
            keys = segment.keys.data
            end = bisect_left(keys, low + (among << COUNT_BITS))
            start = bisect_left(keys, low, max(end - limit + len(holders), 0), end)
            holders += [(key - low) >> COUNT_BITS for key in keys[start:end]]
        return holders

    def postings(self, terms: Ids, starts: Ids, ends: Ids) -> Postings:
        """Those of `terms` in the passages from each start up to its end."""
        shifted = terms[:, None] << _TERM_SHIFT
        low, high = (shifted + (starts << COUNT_BITS)).ravel(), (shifted + (ends << COUNT_BITS)).ravel()
        keys = []
        for segment in self.segments:
            first = segment.keys.searchsorted(low)
            keys.append(segment.keys[_runs(first, segment.keys.searchsorted(high) - first)])
        return _unpacked(terms, np.concatenate(keys))

    def newest_postings(self, terms: Ids, limit: int) -> Postings:
        """At most `limit` for each term, so that a common word costs no more in a long history."""
        low = terms << _TERM_SHIFT
        wanted = np.full(len(terms), limit)
        keys = []
        for segment in reversed(self.segments):
            end = segment.keys.searchsorted(low + _LOW_BITS)
            taken = np.minimum(end - segment.keys.searchsorted(low), wanted)
            wanted -= taken
            keys.append(segment.keys[_runs(end - taken, taken)])
        return _unpacked(terms, np.concatenate(keys))

    def rows(self, passages: Ids | None = None) -> Rows:
        """The rows of ascending `passages`, or of all."""
        if passages is None:
            parts = [segment.columns for segment in self.segments]
        else:
            cuts = passages.searchsorted([*(segment.first for segment in self.segments), self.size]).tolist()
            parts = [
                segment.columns.take(passages[low:high] - segment.first, axis=1)
                for segment, low, high in zip(self.segments, cuts, cuts[1:], strict=False)
            ]
        return Rows(*(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)))

    def batch(self, after_seq: int, through_seq: int) -> Batch:
        """One session's passages between these seqs, back in the form that they were added in."""
        first, end = self.count_through(after_seq), self.count_through(through_seq)
        parts = [np.empty(0, np.int64)]
        for segment in self.segments:
            if segment.first + segment.columns.shape[1] > first:
                passages = segment.keys.astype(np.uint32) >> COUNT_BITS
                parts.append(segment.keys[(first <= passages) & (passages < end)])
        keys = np.concatenate(parts)
        keys = keys[(keys & _LOW_BITS).argsort()]
        terms = keys >> _TERM_SHIFT << COUNT_BITS | keys & (MOST_REPEATS - 1)
        return Batch(np.column_stack(self.rows(np.arange(first, end))), terms.astype(np.uint32)).owned_by(0)

    def written_within(self, periods: Ids) -> Ids:
        """`periods` holds the first minute of each period and the one after its last, ascending."""
        return np.concatenate(
            [
                np.flatnonzero(periods.searchsorted(Rows(*segment.columns).minute, "right") & 1) + segment.first
                for segment in self.segments
            ]
        )


async def extended_aside(index: Index, batches: Sequence[Batch]) -> Index:
    """In a thread, where the sort or a merge that it sets off is large."""
    added = sum([len(batch.terms) for batch in batches])
    if added + sum([len(each.keys) for each in index.segments[index.kept_after(added) :]]) <= _INLINE_POSTINGS:
        return index.extended(Batch.joined(batches))
    return await asyncio.to_thread(lambda: index.extended(Batch.joined(batches)))


def _merged(older: _Segment, newer: _Segment) -> _Segment:
    keys = np.concatenate((older.keys, newer.keys))
    keys.sort(kind="stable")  # Linear on two sorted runs.
    return _Segment(older.first, np.concatenate((older.columns, newer.columns), axis=1), keys)


def _runs(starts: Ids, lengths: Ids) -> Ids:
    """Every number from each start, for its length."""
    ends = lengths.cumsum()
    numbers: Ids = (starts + lengths - ends).repeat(lengths) + np.arange(ends[-1])
    return numbers


def _unpacked(terms: Ids, keys: Ids) -> Postings:
    """`terms` ascend."""
    term = terms.searchsorted(keys >> _TERM_SHIFT)
    return Postings(term, (keys & _LOW_BITS) >> COUNT_BITS, (keys & (MOST_REPEATS - 1)) + 1)
