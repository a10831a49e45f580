"""Whether two answers say the same thing, learnt from a partition's own entries and without labels.

A word matters to the degree that the answers to neighbouring questions share it more often than chance. Greetings,
boilerplate and ticket numbers do not, so they weigh nothing, whatever the language or the house style.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from service.cache.reading import TERM, Terms, incidence

Matrix = NDArray[np.float32]

LEAST_SAMPLE = 12
_PAIRS_EACH = 2
_CLOSEST_PAIRS = 0.7
# A word's lift is 0 if neighbours share it by chance, and 1 if always. A few pairs' worth of doubt pulls it to a guess.
_GUESSED_LIFT, _DOUBT, _FULL_LIFT = 0.1, 3, 0.35
_UNKNOWN_WEIGHT = (_GUESSED_LIFT / _FULL_LIFT) ** 2
_SLACK = 0.1
"""Keeps answers with no weighty word from agreeing."""
_USUAL_PERCENTILE, _LEAST_USUAL = 65, 0.45
PARTLY = 0.75
"""Likeness at which agreement begins. It is full at 1."""


@dataclass(frozen=True, slots=True)
class Agreement:
    terms: Terms = field(default_factory=lambda: np.zeros(1, TERM))
    weights: Matrix = field(default_factory=lambda: np.full(1, _UNKNOWN_WEIGHT, np.float32))
    usual: float = _LEAST_USUAL
    """The overlap of two wordings of one answer."""
    sample: int = 0
    """How many entries it was learnt from."""

    def similarity(self, answers: Sequence[Terms]) -> Matrix:
        """For every pair: their weighted overlap, where 1 is that of two wordings of one answer."""
        terms, has = incidence(answers)
        places = np.searchsorted(self.terms, terms).clip(max=len(self.terms) - 1)
        shared = (has * np.where(self.terms[places] == terms, self.weights[places], _UNKNOWN_WEIGHT)) @ has.T
        own = shared.diagonal()
        similarity: Matrix = shared / (own[:, None] + own - shared + _SLACK) / self.usual
        return similarity

    def between(self, answers: Sequence[Terms]) -> Matrix:
        """For every pair, from 0 to 1."""
        return ((self.similarity(answers) - PARTLY) / (1 - PARTLY)).clip(0, 1)


def learn(vectors: Matrix, questions: Sequence[Terms], answers: Sequence[Terms]) -> Agreement:
    asked, said = ([set(terms.tolist()) for terms in texts] for texts in (questions, answers))
    spread = Counter(term for terms in said for term in terms)
    if len(vectors) < LEAST_SAMPLE or not spread:
        return Agreement()
    pairs = _neighbouring(vectors)
    chances: Counter[int] = Counter()
    repeats: Counter[int] = Counter()
    for one, other in (*pairs, *((other, one) for one, other in pairs)):
        # An answer that takes up a word of its own question shows nothing by it.
        unprompted = said[one] - asked[other]
        chances.update(unprompted)
        repeats.update(unprompted & said[other])
    terms = sorted(spread)
    tried, repeated, common = (np.array([each[term] for term in terms]) for each in (chances, repeats, spread))
    by_chance = common / len(said)
    luck = tried * by_chance + 2 * np.sqrt(tried * by_chance * (1 - by_chance))
    lift = (repeated - luck + _DOUBT * _GUESSED_LIFT * (1 - by_chance)) / (tried * (1 - by_chance) + _DOUBT)
    weights = (lift / _FULL_LIFT).clip(0, 1) ** 2

    weigh = dict(zip(terms, weights.tolist(), strict=True)).__getitem__
    overlaps = [
        sum(map(weigh, said[one] & said[other])) / (sum(map(weigh, said[one] | said[other])) + _SLACK)
        for one, other in pairs
    ]
    usual = max(_LEAST_USUAL, float(np.percentile(overlaps, _USUAL_PERCENTILE)))
    return Agreement(np.array(terms, TERM), weights.astype(np.float32), usual, len(said))


def _neighbouring(vectors: Matrix) -> list[tuple[int, int]]:
    import faiss

    similarities, nearest = faiss.knn(vectors, vectors, _PAIRS_EACH + 1, faiss.METRIC_INNER_PRODUCT)
    ranked = zip(*np.unravel_index(np.argsort(-similarities, axis=None), nearest.shape), strict=True)
    pairs = [(int(one), int(nearest[one, rank])) for one, rank in ranked if nearest[one, rank] != one]
    return pairs[: int(len(pairs) * _CLOSEST_PAIRS)]
