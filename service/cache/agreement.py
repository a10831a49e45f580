"""Whether two answers say the same thing, learnt from a partition's own entries and without labels.

A word matters to the degree that the answers to neighbouring questions share it more often than chance. Greetings,
boilerplate and ticket numbers do not, so they weigh nothing, whatever the language or the house style.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import field

import numpy as np

from service.cache.analysis import TERM, Terms, term_matrix
from service.conversation.frozen import frozen
from service.search.vectors import Vectors, nearest_among

# Tuned together with the numbers in `decision`.
MIN_SAMPLE = 12
"""Entries. From fewer, nothing can be learnt."""
_PAIRS_EACH = 2
"""Each question is paired with so many of its nearest."""
_CLOSEST_PAIRS = 0.7
"""The share of those pairs that is kept: the furthest seldom have one answer."""
_PRIOR_LIFT, _PRIOR_PAIRS, _FULL_LIFT = 0.1, 3, 0.35
"""A word's lift is 0 if neighbours share it by chance, and 1 if always. It starts at a prior that is worth a few pairs,
and at `_FULL_LIFT` the word has its full weight."""
_UNKNOWN_WEIGHT = (_PRIOR_LIFT / _FULL_LIFT) ** 2
_SMOOTHING = 0.1
"""A weight added to every union, so that answers with no weighty word do not agree."""
_USUAL_PERCENTILE, _LEAST_USUAL = 65, 0.45
"""The overlap of two wordings of one answer is read at this percentile of the pairs, and is at least so much."""
AGREEMENT_BEGINS = 0.75
"""Similarity at which agreement begins. It is full at 1."""


@frozen
class Agreement:
    """The learnt weight of each word, by which answers are compared."""

    terms: Terms = field(default_factory=lambda: np.zeros(1, TERM))
    weights: Vectors = field(default_factory=lambda: np.full(1, _UNKNOWN_WEIGHT, np.float32))
    usual: float = _LEAST_USUAL
    """The overlap of two wordings of one answer."""
    sample: int = 0
    """How many entries it was learnt from."""

    def similarity(self, answers: Sequence[Terms]) -> Vectors:
        """The weighted overlap of each pair of answers, where 1 is that of two wordings of one answer."""
        terms, has = term_matrix(answers)
        places = np.searchsorted(self.terms, terms).clip(max=len(self.terms) - 1)
        shared = (has * np.where(self.terms[places] == terms, self.weights[places], _UNKNOWN_WEIGHT)) @ has.T
        own = shared.diagonal()
        similarity: Vectors = shared / (own[:, None] + own - shared + _SMOOTHING) / self.usual
        return similarity

    def between(self, answers: Sequence[Terms]) -> Vectors:
        """How far each pair of answers agrees, from 0 to 1."""
        return ((self.similarity(answers) - AGREEMENT_BEGINS) / (1 - AGREEMENT_BEGINS)).clip(0, 1)


def learn(vectors: Vectors, questions: Sequence[Terms], answers: Sequence[Terms]) -> Agreement:
    asked, said = ([set(terms.tolist()) for terms in texts] for texts in (questions, answers))
    counts = Counter(term for terms in said for term in terms)
    if len(vectors) < MIN_SAMPLE or not counts:
        return Agreement()
    pairs = _nearest_pairs(vectors)
    chances: Counter[int] = Counter()
    repeats: Counter[int] = Counter()
    for one, other in (*pairs, *((other, one) for one, other in pairs)):
        # An answer that takes up a word of its own question shows nothing by it.
        unprompted = said[one] - asked[other]
        chances.update(unprompted)
        repeats.update(unprompted & said[other])
    terms = sorted(counts)
    tried, repeated, common = (np.array([each[term] for term in terms]) for each in (chances, repeats, counts))
    by_chance = common / len(said)
    most_by_chance = tried * by_chance + 2 * np.sqrt(tried * by_chance * (1 - by_chance))
    lift = (repeated - most_by_chance + _PRIOR_PAIRS * _PRIOR_LIFT * (1 - by_chance)) / (
        tried * (1 - by_chance) + _PRIOR_PAIRS
    )
    weights = (lift / _FULL_LIFT).clip(0, 1) ** 2

    weigh = dict(zip(terms, weights.tolist(), strict=True)).__getitem__
    overlaps = [
        sum(map(weigh, said[one] & said[other])) / (sum(map(weigh, said[one] | said[other])) + _SMOOTHING)
        for one, other in pairs
    ]
    usual = max(_LEAST_USUAL, float(np.percentile(overlaps, _USUAL_PERCENTILE)))
    return Agreement(np.array(terms, TERM), weights.astype(np.float32), usual, len(said))


def _nearest_pairs(vectors: Vectors) -> list[tuple[int, int]]:
    similarities, nearest = nearest_among(vectors, _PAIRS_EACH + 1)
    ranked = zip(*np.unravel_index(np.argsort(-similarities, axis=None), nearest.shape), strict=True)
    pairs = [(int(one), int(nearest[one, rank])) for one, rank in ranked if nearest[one, rank] != one]
    return pairs[: int(len(pairs) * _CLOSEST_PAIRS)]
