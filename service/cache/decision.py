"""The decision of which cached answer, if any, a question may share. It does no I/O.

Similarity only finds the neighbours. A hit also needs every guard to pass, and one of two kinds of evidence:
the same question in other words, or an answer that leads clearly among the neighbours' answers.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import exp

import numpy as np

from service.cache.agreement import Agreement
from service.cache.analysis import Analysis, Terms, analyse, hash_terms, term_matrix
from service.cache.guards import conflict, fillers_differ
from service.conversation.frozen import frozen
from service.search.vectors import Vectors

# The weights and widths here were tuned together on the first 5,000 BANKING77 questions: see docs/cache.md.
NEIGHBOURS = 32
"""Cached questions that vote."""
_CANDIDATES = 6
"""The closest of those, whose answers may be served."""
_PARAPHRASE_SIMILARITY = 0.8
"""Least cosine for a paraphrase."""
_WORD_OVERLAP_WEIGHT = 0.22
"""The part of two questions' closeness that comes from shared words, and not from their vectors."""
_KERNEL_WIDTH, _RIDGE = 0.8, 0.15
"""In closeness: how slowly a vote fades with distance, and how much of it is put down to noise."""
_AGREEING = 0.5
"""Agreement, from 0 to 1, at which two answers count as one."""
_YOUNG_ENTRIES = 500
"""A new partition asks double the margin, and the excess shrinks by a factor of e with every so many entries."""
_PARAPHRASE_LEAD = 0.8
"""The part of the margin that a paraphrase needs, where a close question has another answer."""
_NEARLY_THE_SAME = 2
"""In content words that only one of two questions has: one word replaced by another."""
_USUAL_WORD_SHARE = 0.5
"""A word is usual for an answer when this share of the answer's questions has it."""
_OPTIONAL_WORDS = frozenset({"what", "什么"})
"""A paraphrase may drop these, as in "tell me the price"."""


@dataclass(frozen=True)
class Neighbour:
    """A cached question near the new one."""

    id: str
    similarity: float
    vector: Vectors
    question: str
    question_terms: Terms
    answer_terms: Terms
    wrong: bool

    @cached_property
    def analysis(self) -> Analysis:
        return analyse(self.question)


@frozen
class Limits:
    """The least similarity of a hit, and the least lead of its answer."""

    threshold: float
    margin: float

    def tightened(self, by: float) -> "Limits":
        """Stricter limits. With `by` at 1, nothing passes."""
        return Limits(self.threshold + (1 - self.threshold) * by, self.margin + (1 - self.margin) * by)


@frozen
class Decision:
    """A hit or a miss, with its reason and the best candidate."""

    reason: str
    neighbour: Neighbour | None = None
    hit: bool = False


def decide(
    text: str, vector: Vectors, neighbours: Sequence[Neighbour], agreement: Agreement, limits: Limits
) -> Decision:
    """Judge the `neighbours`, which come nearest first. A miss gives the reason of the best candidate."""
    if not neighbours or neighbours[0].similarity < limits.threshold:
        return Decision("no_match", neighbours[0] if neighbours else None)
    asked = analyse(text)
    closeness = _closeness(hash_terms(asked.content), vector, neighbours)
    votes = _votes(closeness)
    agrees = agreement.between([neighbour.answer_terms for neighbour in neighbours])
    np.fill_diagonal(agrees, 1)
    # A young cache has not met most rivals yet, and cannot tell near answers apart, so it asks up to double.
    margin = limits.margin * (1 + exp(-agreement.sample / _YOUNG_ENTRIES))
    closest_first = np.argsort(-closeness[0, 1:])
    near = [place for place in closest_first if neighbours[place].similarity >= limits.threshold][:_CANDIDATES]

    def judge(place: int) -> Decision:
        candidate = neighbours[place]
        agreeing = [each for each, agreed in zip(neighbours, agrees[place], strict=True) if agreed >= _AGREEING]
        same_words = (each for each in neighbours if np.array_equal(each.answer_terms, candidate.answer_terms))
        if any(other.wrong for other in (*agreeing, *same_words)):
            return Decision("marked_wrong", candidate)
        if differs := conflict(asked, candidate.analysis):
            return Decision(f"different_{differs}", candidate)
        # The best rival, without whatever it has in common with this answer.
        rival = max(0, (agrees @ (votes * (1 - agrees[place]))).max())
        lead = agrees[place] @ votes - rival
        if _paraphrases(asked, candidate):
            others = (neighbours[each] for each in near if agrees[place, each] < _AGREEING)
            contested = any(
                each.similarity >= _PARAPHRASE_SIMILARITY and not conflict(asked, each.analysis) for each in others
            )
            if not (agreement.sample and contested) or lead >= limits.margin * _PARAPHRASE_LEAD:
                return Decision("paraphrase", candidate, hit=True)
        if reason := _word_conflict(asked, agreeing):
            return Decision(reason, candidate)
        if agreement.sample and len(agreeing) > 1 and lead >= margin:
            return Decision("neighbours_agree", candidate, hit=True)
        return Decision("too_little_evidence", candidate)

    misses = []
    for decision in map(judge, near):
        if decision.hit:
            return decision
        misses.append(decision)
    return misses[0]


def _closeness(terms: Terms, vector: Vectors, neighbours: Sequence[Neighbour]) -> Vectors:
    """A matrix of how close the questions are, the new one first: by meaning, and in part by shared words."""
    vectors = np.stack([vector, *(neighbour.vector for neighbour in neighbours)])
    _, words = term_matrix([terms, *(neighbour.question_terms for neighbour in neighbours)])
    words /= np.sqrt(words.sum(axis=1, keepdims=True)).clip(1)
    closeness: Vectors = (1 - _WORD_OVERLAP_WEIGHT) * (vectors @ vectors.T) + _WORD_OVERLAP_WEIGHT * (words @ words.T)
    return closeness


def _votes(closeness: Vectors) -> Vectors:
    """Each neighbour's part in the new question, by kernel ridge regression.

    Unlike votes by distance, near copies share one vote, and a neighbour that lies behind another gets none.
    """
    kernel = np.exp((closeness - 1) / _KERNEL_WIDTH)
    votes: Vectors = np.linalg.solve(kernel[1:, 1:] + _RIDGE * np.eye(len(kernel) - 1), kernel[0, 1:])
    return votes


def _paraphrases(asked: Analysis, neighbour: Neighbour) -> bool:
    """Whether the two differ only in filler, word order, inflection and listed synonyms."""
    cached = neighbour.analysis
    same_words = asked.content ^ cached.content <= _OPTIONAL_WORDS and asked.mood == cached.mood
    return same_words and neighbour.similarity >= _PARAPHRASE_SIMILARITY and not fillers_differ(asked, cached)


def _word_conflict(asked: Analysis, agreeing: Sequence[Neighbour]) -> str | None:
    """The reason for a miss, if the answer was given to a question that is this one but for a telling word."""
    terms = set(hash_terms(asked.content).tolist())
    counts = Counter(np.concatenate([other.question_terms for other in agreeing]).tolist())
    for other in agreeing:
        theirs = set(other.question_terms.tolist())
        if len(terms ^ theirs) > _NEARLY_THE_SAME:
            continue
        # The candidate may have passed these two guards only by not naming a side.
        if (differs := conflict(asked, other.analysis)) in ("opposite", "direction"):
            return f"different_{differs}"
        # An opposite or a name that no list holds shows as a new word, in place of one that is usual for this answer.
        replaced = terms - counts.keys() and any(
            counts[term] >= _USUAL_WORD_SHARE * len(agreeing) for term in theirs - terms
        )
        if replaced or (terms == theirs and fillers_differ(asked, other.analysis)):
            return "different_word"
    return None
