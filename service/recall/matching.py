"""Which passages are worth a close look, and how strongly each holds each of a query's terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import log

import numpy as np
from numpy.typing import NDArray

from service.recall.analysis import Rows
from service.recall.index import Ids, Index
from service.recall.query import Query

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

_MOST_TERMS = 12
_MOST_BORROWED = 5
_TERM_BITS = (_MOST_TERMS + _MOST_BORROWED).bit_length()
_LENGTH_WEIGHT = 0.4
_MOST_DAMPING = 2
"""Else a word in a pasted document would count for nothing among short messages."""

# A short history is read whole. In a longer one, the stretches around the best plain matches are.
_READ_WHOLE = 1500
_POSTINGS = 2400
PLACES = 48
_AROUND = np.arange(-3, 13)


@dataclass(frozen=True, slots=True)
class Matches:
    passages: Ids
    rows: Rows
    hidden: Mask
    """Those that the prompt shows in any case. They match nothing."""
    strength: Floats
    """BM25's saturated frequency, by term and passage: about 1 for one use in a passage of common length."""
    idf: Floats
    """Each term's IDF, times its weight in the query."""
    plain: Floats
    """Each passage's match by its own words."""
    whole: float
    """The idf of all the turn's own terms, counting those that the history never used."""


def match(
    index: Index, query: Query, hide: Callable[[Rows], Mask], similar: Sequence[int], places: int
) -> Matches | None:
    """`similar` names passages that are near in meaning. Of a long history, about so many `places` are read."""
    telling, whole = _telling_terms(index, query, index.size)
    if not (telling or similar or query.periods):
        return None
    ascending = sorted(telling)
    terms, idf = np.array(ascending, np.int64), np.array([telling[term] for term in ascending], np.float32)
    if index.size <= _READ_WHOLE:
        passages, rows = np.arange(index.size), index.rows()
        starts, ends = passages[:1], passages[-1:] + 1
    else:
        seeds = np.concatenate((_seeds(index, query, terms, idf, places), np.array(similar, np.int64)))
        if not len(seeds):
            return None
        passages = _distinct(np.minimum(np.maximum(seeds[:, None] + _AROUND, 0), index.size - 1).ravel())
        rows = index.rows(passages)
        gaps = (passages[1:] - passages[:-1] > 1).nonzero()[0]
        starts, ends = passages[np.concatenate(([0], gaps + 1))], passages[np.concatenate((gaps, [-1]))] + 1
    hidden = hide(rows)
    if hidden.all():
        return None
    strength = np.zeros((len(terms), len(passages)), np.float32)
    if len(terms):
        found = index.postings(terms, starts, ends)
        at = passages.searchsorted(found.passage)
        damping = 1 - _LENGTH_WEIGHT + rows.terms[at] * (_LENGTH_WEIGHT / index.mean_terms)
        strength[found.term, at] = 2 * found.count / (found.count + np.minimum(damping, _MOST_DAMPING))
        strength[:, hidden] = 0
    return Matches(passages, rows, hidden, strength, idf, idf @ strength, whole)


def could_match(index: Index, query: Query, among: int, least: float) -> bool:
    """A quick look at whether one of the first `among` passages holds this share of the query by itself."""
    if not (among and query.terms):
        return False
    telling, whole = _telling_terms(index, query, among)
    needed, unread, best = least * max(whole, log(among + 1)), sum(telling.values()), 0.0
    scores: dict[int, float] = {}
    for term, idf in telling.items():  # The rarest come first, and mostly settle it.
        if best >= needed or best + unread < needed:
            break
        for passage in index.newest_holders(term, among, _POSTINGS // len(telling)):
            score = scores[passage] = scores.get(passage, 0) + idf
            if score > best:
                best = score
        unread -= idf
    return best >= needed


def _telling_terms(index: Index, query: Query, among: int) -> tuple[dict[int, float], float]:
    """The idf of each, and of the whole turn."""
    counts = index.frequencies(query.terms, among)
    own, borrowed, whole = [], [], 0.0
    for (term, weight), count in zip(query.terms.items(), counts, strict=True):
        idf = log((among + 1) / (max(count, 1) + 0.5))
        if weight == 1:
            whole += idf
            if count:
                own.append((idf, term))
        elif count > 1:  # A borrowed term with one use leads only to where it was borrowed.
            borrowed.append((idf * weight, term))
    kept = sorted(own, reverse=True)[:_MOST_TERMS] + sorted(borrowed, reverse=True)[:_MOST_BORROWED]
    telling = {term: idf for idf, term in kept}
    return telling, whole or sum(telling.values())


def _seeds(index: Index, query: Query, terms: Ids, idf: Floats, places: int) -> Ids:
    dated = index.written_within(np.array(query.periods)) if query.periods else np.empty(0, np.int64)
    seeds = [dated[:: len(dated) // (places // 2) + 1]]
    if len(terms):
        passages, scores = _plain_scores(index, terms, idf)
        if len(dated):
            scores *= 1 + np.isin(passages, dated)
        scores = scores + passages * (1e-3 / index.size)  # Of equals, the newer.
        seeds.append(passages[scores.argpartition(-places)[-places:]] if len(passages) > places else passages)
    return np.concatenate(seeds)


def _plain_scores(index: Index, terms: Ids, idf: Floats) -> tuple[Ids, Floats]:
    """Passages that hold any of the terms, and the idf of those that each holds."""
    found = index.newest_postings(terms, _POSTINGS // len(terms))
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
