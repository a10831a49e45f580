"""Keyword matching: which passages are worth ranking, and how strongly each holds each of a query's terms."""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from service.recall.index import Ids, Index
from service.recall.passages import Rows
from service.recall.priors import Floats, Priors
from service.recall.query import Query

Mask = NDArray[np.bool_]

SEEDS = 48
"""In a long history, the stretches around so many of the best plain matches are ranked, which keeps the work level."""
_RANKED_WHOLE = 4000
"""Passages. A history of no more is ranked whole, which is then no more work."""
_STRETCH = np.arange(-3, 13)
"""Passages before and after a seed. What follows it counts for more: that is where a question is answered."""
_SEED_POSTINGS = 2400
"""How many postings are read to find the seeds, shared among the terms."""

_MOST_TERMS = 12
_MOST_BORROWED = 5
"""Only the rarest of a query's own and borrowed terms are matched. The others would change little."""
_TERM_BITS = (_MOST_TERMS + _MOST_BORROWED).bit_length()
_LENGTH_WEIGHT = 0.4
"""BM25's b."""
_MOST_DAMPING = 2
"""A cap on BM25's length penalty. Else a word in a pasted document would count for nothing among short messages."""


class Matches(NamedTuple):
    passages: Ids
    end: int
    """The number after the last of those."""
    rows: Rows
    priors: Priors
    strength: Floats
    """BM25's saturated frequency, by passage and term: about 1 for one use in a passage of common length."""
    idf: Floats
    """Each term's IDF, times its weight in the query."""
    bm25: Floats
    """Each passage's score by its own words."""
    query_idf: float
    """The sum over all the turn's own terms, counting those that the history never used."""


def match(index: Index, query: Query, similar: Sequence[int] = (), seeds: int = SEEDS) -> Matches | None:
    """None if nothing matches. `similar` names passages that are near in meaning."""
    rarest, query_idf = _rarest_terms(index, query)
    if not (rarest or similar or query.periods):
        return None
    ascending = sorted(rarest)
    terms, idf = np.array(ascending, np.int64), np.array([rarest[term] for term in ascending], np.float32)
    if is_whole := index.size <= _RANKED_WHOLE:
        passages, rows, priors = np.arange(index.size), index.rows(), index.priors()
    else:
        centres = np.concatenate((_seeds(index, query, terms, idf, seeds), np.array(similar, np.int64)))
        if not len(centres):
            return None
        passages = _distinct(np.minimum(np.maximum(centres[:, None] + _STRETCH, 0), index.size - 1).ravel())
        rows, priors = index.rows(passages), index.priors(passages)
        gaps = (passages[1:] - passages[:-1] > 1).nonzero()[0]
        firsts = np.concatenate(([0], gaps + 1))
        priors.opens_topic[firsts] = 1
        starts, ends = passages[firsts], passages[np.concatenate((gaps, [-1]))] + 1
    strength = np.zeros((len(passages), len(terms)), np.float32)
    if rarest:
        found = index.newest_postings(terms, index.size) if is_whole else index.postings(terms, starts, ends)
        at = found.passage if is_whole else passages.searchsorted(found.passage)
        mean_terms = max(int(np.add.reduce(rows.terms)) / len(passages), 1)
        damping = 1 - _LENGTH_WEIGHT + rows.terms[at] * (_LENGTH_WEIGHT / mean_terms)
        strength[at, found.term] = 2 * found.repeats / (found.repeats + np.minimum(damping, _MOST_DAMPING))
    return Matches(passages, passages.item(-1) + 1, rows, priors, strength, idf, strength.dot(idf), query_idf)


def _rarest_terms(index: Index, query: Query) -> tuple[dict[int, float], float]:
    """The weighted IDF of each term to match, and the IDF of the whole turn."""
    own: list[tuple[float, int]] = []
    borrowed: list[tuple[float, int]] = []
    total = 0.0
    for (term, weight), count in zip(query.terms.items(), index.frequencies(query.terms), strict=True):
        idf = log((index.size + 1) / (max(count, 1) + 0.5))
        total += idf * (weight == 1)
        if count:
            (own if weight == 1 else borrowed).append((idf * weight, term))
    if not own:  # The turn is about something new, so it is no follow-up either.
        return {}, total
    kept = sorted(own, reverse=True)[:_MOST_TERMS] + sorted(borrowed, reverse=True)[:_MOST_BORROWED]
    return {term: idf for idf, term in kept}, total


def _seeds(index: Index, query: Query, terms: Ids, idf: Floats, count: int) -> Ids:
    dated = index.written_within(np.array(query.periods)) if query.periods else np.empty(0, np.int64)
    seeds = [dated[:: len(dated) // (count // 2) + 1]]
    if len(terms):
        passages, scores = idf_sums(index, terms, idf)
        if len(dated):
            scores *= 1 + np.isin(passages, dated)
        ranks = scores + passages * (1e-3 / index.size)  # Of equals, the newer.
        seeds.append(passages[ranks.argpartition(-count)[-count:]] if len(passages) > count else passages)
    return np.concatenate(seeds)


def idf_sums(index: Index, terms: Ids, idf: Floats) -> tuple[Ids, Floats]:
    """Passages that hold any of the ascending terms, and the IDF of those that each holds."""
    found = index.newest_postings(terms, _SEED_POSTINGS // len(terms))
    pairs = found.passage << _TERM_BITS | found.term
    pairs.sort()
    passages = pairs >> _TERM_BITS
    firsts = _is_first(passages).nonzero()[0]
    return passages[firsts], np.add.reduceat(idf[pairs & (1 << _TERM_BITS) - 1], firsts)


def _distinct(numbers: Ids) -> Ids:
    numbers.sort()
    return numbers[_is_first(numbers)]


def _is_first(ascending: Ids) -> Mask:
    return np.concatenate(([True], ascending[1:] != ascending[:-1]))
