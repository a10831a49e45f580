"""Which cached answer, if any, a question may share. Values in, a choice out.

Similarity only finds the neighbours. A hit also needs every guard to pass, and one of two kinds of evidence:
the same question in other words, or an answer that leads clearly among the neighbours' answers.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import exp

import numpy as np

from service.cache.agreement import Agreement, Matrix
from service.cache.guards import ask_otherwise, conflict
from service.cache.reading import Reading, Terms, fingerprint, incidence, read

NEIGHBOURS = 32
CLOSE = 0.8
"""Least similarity for a paraphrase."""
_CANDIDATES = 6
_WORDS_SHARE = 0.22
_KERNEL_WIDTH, _NOISE = 0.8, 0.15
_AGREEING = 0.5
_YOUTH = 500
"""In entries."""
_PARAPHRASE_LEAD = 0.8
"""The part of the margin that a paraphrase needs, where a close question has another answer."""
_NEARLY_THE_SAME = 2
"""In content words that only one of two questions has."""
_USUAL = 0.5
_UNSAID = frozenset({"what", "什么"})
"""As in "tell me the price"."""


@dataclass(frozen=True)
class Neighbour:
    id: str
    similarity: float
    vector: Matrix
    question: str
    question_terms: Terms
    answer_terms: Terms
    wrong: bool

    @cached_property
    def reading(self) -> Reading:
        return read(self.question)


@dataclass(frozen=True, slots=True)
class Rule:
    threshold: float
    margin: float

    def tightened(self, by: float) -> "Rule":
        """At 1, nothing passes."""
        return Rule(self.threshold + (1 - self.threshold) * by, self.margin + (1 - self.margin) * by)


@dataclass(frozen=True, slots=True)
class Choice:
    reason: str
    neighbour: Neighbour | None = None
    hit: bool = False


def choose(text: str, vector: Matrix, neighbours: Sequence[Neighbour], agreement: Agreement, rule: Rule) -> Choice:
    """`neighbours` come nearest first. A miss gives the reason of the best candidate."""
    if not neighbours or neighbours[0].similarity < rule.threshold:
        return Choice("no_match", neighbours[0] if neighbours else None)
    asked = read(text)
    closeness = _closeness(fingerprint(asked.content), vector, neighbours)
    votes = _votes(closeness)
    agrees = agreement.between([neighbour.answer_terms for neighbour in neighbours])
    np.fill_diagonal(agrees, 1)
    # A young cache has not met most rivals yet, and cannot tell near answers apart, so it asks up to double.
    margin = rule.margin * (1 + exp(-agreement.sample / _YOUTH))
    closest_first = np.argsort(-closeness[0, 1:])
    near = [place for place in closest_first if neighbours[place].similarity >= rule.threshold][:_CANDIDATES]

    def judge(place: int) -> Choice:
        candidate = neighbours[place]
        allies = [each for each, agreed in zip(neighbours, agrees[place], strict=True) if agreed >= _AGREEING]
        if any(ally.wrong for ally in allies):
            return Choice("marked_wrong", candidate)
        if differs := conflict(asked, candidate.reading):
            return Choice(f"different_{differs}", candidate)
        # The best rival, without whatever it has in common with this answer.
        rival = max(0, (agrees @ (votes * (1 - agrees[place]))).max())
        lead = agrees[place] @ votes - rival
        if _paraphrases(asked, candidate):
            others = (neighbours[each] for each in near if agrees[place, each] < _AGREEING)
            contested = any(each.similarity >= CLOSE and not conflict(asked, each.reading) for each in others)
            if not (agreement.sample and contested) or lead >= rule.margin * _PARAPHRASE_LEAD:
                return Choice("paraphrase", candidate, hit=True)
        if objection := _objection(asked, allies):
            return Choice(objection, candidate)
        if agreement.sample and len(allies) > 1 and lead >= margin:
            return Choice("neighbours_agree", candidate, hit=True)
        return Choice("too_little_evidence", candidate)

    misses = []
    for choice in map(judge, near):
        if choice.hit:
            return choice
        misses.append(choice)
    return misses[0]


def _closeness(terms: Terms, vector: Matrix, neighbours: Sequence[Neighbour]) -> Matrix:
    """Between all the questions, the new one first: by meaning, and in part by the words that they share."""
    vectors = np.stack([vector, *(neighbour.vector for neighbour in neighbours)])
    _, words = incidence([terms, *(neighbour.question_terms for neighbour in neighbours)])
    words /= np.sqrt(words.sum(axis=1, keepdims=True)).clip(1)
    closeness: Matrix = (1 - _WORDS_SHARE) * (vectors @ vectors.T) + _WORDS_SHARE * (words @ words.T)
    return closeness


def _votes(closeness: Matrix) -> Matrix:
    """Each neighbour's part in the new question, by kernel ridge regression.

    Unlike votes by distance, near copies share one vote, and a neighbour that lies behind another gets none.
    """
    kernel = np.exp((closeness - 1) / _KERNEL_WIDTH)
    votes: Matrix = np.linalg.solve(kernel[1:, 1:] + _NOISE * np.eye(len(kernel) - 1), kernel[0, 1:])
    return votes


def _paraphrases(asked: Reading, neighbour: Neighbour) -> bool:
    """The two differ only in filler, word order, inflection and listed synonyms."""
    cached = neighbour.reading
    same_words = asked.content ^ cached.content <= _UNSAID and asked.mood == cached.mood
    return same_words and neighbour.similarity >= CLOSE and not ask_otherwise(asked, cached)


def _objection(asked: Reading, allies: Sequence[Neighbour]) -> str | None:
    """The answer was given to a question that is this one but for a telling word."""
    terms = set(fingerprint(asked.content).tolist())
    spread = Counter(np.concatenate([ally.question_terms for ally in allies]).tolist())
    for ally in allies:
        theirs = set(ally.question_terms.tolist())
        if len(terms ^ theirs) > _NEARLY_THE_SAME:
            continue
        # The candidate may have passed these two guards only by not naming a side.
        if (differs := conflict(asked, ally.reading)) in ("opposite", "direction"):
            return f"different_{differs}"
        # An opposite or a name that no list holds shows as a new word, in place of one that is usual for this answer.
        replaced = terms - spread.keys() and any(spread[term] >= _USUAL * len(allies) for term in theirs - terms)
        if replaced or (terms == theirs and ask_otherwise(asked, ally.reading)):
            return "different_word"
    return None
