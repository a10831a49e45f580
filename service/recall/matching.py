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
_LENGTH_WEIGHT = 0.4

# A short history is read whole. In a longer one, the stretches around the best plain matches are.
_READ_WHOLE = 1024
_POSTINGS = 2400
_SEEDS = 48
_AROUND = np.arange(-3, 13)


@dataclass(frozen=True, slots=True)
class Matches:
    passages: Ids
    rows: Rows
    hidden: Mask
    """Those that the prompt shows in any case. They match nothing."""
    strength: Floats
    """BM25's saturated frequency, by term and passage: about 1 for one use in a passage of common length."""
    rarity: Floats
    """Each term's IDF, times its weight in the query."""
    whole: float
    """The rarity of all the turn's own terms, counting those that the history never used."""


def match(index: Index, query: Query, hide: Callable[[Rows], Mask], similar: Sequence[int] = ()) -> Matches | None:
    """`similar` names passages that are near in meaning."""
    terms, rarity, whole = _telling_terms(index, query)
    if not (len(terms) or similar or query.periods):
        return None
    if index.size <= _READ_WHOLE:
        passages, rows = np.arange(index.size), index.rows()
        starts, ends = passages[:1], passages[-1:] + 1
    else:
        seeds = np.concatenate((_seeds(index, query, terms, rarity), np.array(similar, np.int64)))
        if not len(seeds):
            return None
        passages = _distinct((seeds[:, None] + _AROUND).clip(0, index.size - 1).ravel())
        rows = index.rows(passages)
        gaps = np.flatnonzero(passages[1:] - passages[:-1] > 1)
        starts, ends = passages[np.concatenate(([0], gaps + 1))], passages[np.concatenate((gaps, [-1]))] + 1
    hidden = hide(rows)
    if hidden.all():
        return None
    strength = np.zeros((len(terms), len(passages)), np.float32)
    if len(terms):
        found = index.postings(terms, starts, ends)
        at = passages.searchsorted(found.passage)
        damping = 1 - _LENGTH_WEIGHT + rows.terms[at] * (_LENGTH_WEIGHT / index.mean_terms)
        strength[found.term, at] = 2 * found.count / (found.count + damping)
        strength[:, hidden] = 0
    return Matches(passages, rows, hidden, strength, rarity, whole)


def _telling_terms(index: Index, query: Query) -> tuple[Ids, Floats, float]:
    counts = index.frequencies(np.fromiter(query.terms, np.int64)).tolist()
    own, borrowed, whole = [], [], 0.0
    for (term, weight), count in zip(query.terms.items(), counts, strict=True):
        rarity = log((index.size + 1) / (max(count, 1) + 0.5))
        if weight == 1:
            whole += rarity
            if count:
                own.append((rarity, term))
        elif count > 1:  # A borrowed term with one use leads only to where it was borrowed.
            borrowed.append((rarity * weight, term))
    kept = sorted(own, reverse=True)[:_MOST_TERMS] + sorted(borrowed, reverse=True)[:_MOST_BORROWED]
    kept.sort(key=lambda each: each[1])
    terms, rarities = np.array([term for _, term in kept], np.int64), np.array([each for each, _ in kept], np.float32)
    return terms, rarities, whole or float(rarities.sum())


def _seeds(index: Index, query: Query, terms: Ids, rarity: Floats) -> Ids:
    dated = index.written_within(np.array(query.periods)) if query.periods else np.empty(0, np.int64)
    seeds = [dated[:: len(dated) // (_SEEDS // 2) + 1]]
    if len(terms):
        found = index.newest_postings(terms, _POSTINGS // len(terms))
        order = found.passage.argsort(kind="stable")
        passages = found.passage[order]
        firsts = np.flatnonzero(_is_first(passages))
        passages, scores = passages[firsts], np.add.reduceat(rarity[found.term[order]], firsts)
        if len(dated):
            scores *= 1 + np.isin(passages, dated)
        scores = scores + passages * (1e-3 / index.size)  # Of equals, the newer.
        seeds.append(passages[scores.argpartition(-_SEEDS)[-_SEEDS:]] if len(passages) > _SEEDS else passages)
    return np.concatenate(seeds)


def _distinct(numbers: Ids) -> Ids:
    numbers.sort()
    return numbers[_is_first(numbers)]


def _is_first(ascending: Ids) -> Mask:
    return np.concatenate(([True], ascending[1:] != ascending[:-1]))
