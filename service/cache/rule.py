"""Which cached answer, if any, a question may share. Values in, a choice out.

Similarity only finds the neighbours. A hit also needs every guard to pass, and one of two kinds of evidence:
the same question in other words, or an answer that leads clearly among the neighbours' answers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from service.cache.agreement import Agreement, Matrix
from service.cache.guards import conflict
from service.cache.lexicon import ASKING
from service.cache.reading import Reading, Terms, fingerprint, incidence, read

NEIGHBOURS = 32
CLOSE, VERY_CLOSE = 0.85, 0.95
_CANDIDATES = 4
_WORDS_SHARE = 0.3
_KERNEL_WIDTH, _NOISE = 0.8, 0.15
_AGREEING = 0.5
_NEARLY_THE_SAME = 2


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
        if _paraphrases(asked, candidate) and (lead > 0 or not agreement.learnt):
            return Choice("paraphrase", candidate, hit=True)
        if objection := _objection(asked, allies):
            return Choice(objection, candidate)
        if agreement.learnt and len(allies) > 1 and lead >= rule.margin:
            return Choice("neighbours_agree", candidate, hit=True)
        return Choice("too_little_evidence", candidate)

    near = [place for place in np.argsort(-closeness[0, 1:]) if neighbours[place].similarity >= rule.threshold]
    misses = []
    for choice in map(judge, near[:_CANDIDATES]):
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
    cached = neighbour.reading
    if asked.mood != cached.mood:
        return False
    if asked.content == cached.content:
        return neighbour.similarity >= CLOSE
    extra = asked.content ^ cached.content
    return neighbour.similarity >= VERY_CLOSE and len(extra) == 1 and not extra & ASKING


def _objection(asked: Reading, allies: Sequence[Neighbour]) -> str | None:
    """The answer was given to a question that is this one but for a telling word."""
    terms = set(fingerprint(asked.content).tolist())
    known = set(np.concatenate([ally.question_terms for ally in allies]).tolist())
    for ally in allies:
        theirs = set(ally.question_terms.tolist())
        if len(terms ^ theirs) > _NEARLY_THE_SAME:
            continue
        if differs := conflict(asked, ally.reading):
            return f"different_{differs}"
        # An opposite or a name that no list holds shows as a word with which this answer was never asked for.
        if theirs - terms and terms - known:
            return "different_word"
    return None
