"""How much a turn recalls, and which passages give the most for their tokens."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from service.conversation.messages import Passage, text_of
from service.recall.index import Ids, Index
from service.recall.matching import Floats, Matches, could_match
from service.recall.query import Need, Query
from service.recall.ranking import chances, nearby_strength
from service.search.splitting import size_of, split
from service.search.terms import term_of, words_of
from service.tokens.counter import TokenCounter


class _Demand(NamedTuple):
    """A kind of turn's urgency rises to `most` as its match with the past goes from `start` to `whole`."""

    most: float
    start: float
    whole: float
    power: int
    """Above 1, a half match counts for little: a new topic often shares a word or two with an old one."""
    least_share: float = 0
    """Of the turn's words, that some passage must hold by itself."""


_DEMANDS = {
    Need.MEMORY: _Demand(1.0, 0.0, 0.45, 1),
    Need.LIKELY: _Demand(1.0, 0.3, 1.4, 3, least_share=0.15),
    Need.QUESTION: _Demand(0.2, 0.3, 1.5, 2, least_share=0.2),
    Need.STATEMENT: _Demand(0.08, 0.6, 1.8, 2, least_share=0.35),
}
_FULL_ALLOWANCE = 4000
_LEAST_ALLOWANCE = 140
_LINE_TOKENS = 3
_MOST_CANDIDATES = 200
_MOST_NARROWED = 3
# The least chance that a token must buy, by the room for history. A small prompt has no cached prefix to speak of, and
# in a very large one recall is a small part. Between them, recall is what decides the share of uncached tokens.
_PRICE_ROOMS, _PRICES = (2000, 4000, 8000, 16000), (2e-6, 6e-6, 7e-5, 6e-6)
_HIGHEST_PRICE = 3e-4
_CLEAR_LEAD = 1.4
_LIFT_AS_MATCH = 2
_LEAST_LIFT = 0.3


class Choice(NamedTuple):
    owner: int
    seq: int
    start: int
    end: int
    tokens: int
    score: float


def is_worth_a_look(index: Index, query: Query, through_seq: int) -> bool:
    """Whether one session's words up to this seq may serve the turn. For most turns they do not, and this is quick."""
    if query.need is Need.MEMORY or query.periods:
        return True
    return could_match(index, query, index.count_through(through_seq), _DEMANDS[query.need].least_share)


def choose(matches: Matches, query: Query, similarity: Floats | None, room: int) -> tuple[list[Choice], int]:
    """The passages worth their price, best first, and the most tokens that one of them may take.

    The first one's score is the turn's urgency, up to 1. `similarity` holds cosines, NaN where there is no vector yet.
    """
    meaning, lift = _standardised(similarity)
    nearby = nearby_strength(matches)
    urgency = _urgency(matches, query, float(nearby.max()), 0 if lift is None else float(lift.max()))
    if not urgency:
        return [], 0
    allowance = min(room, max(int(urgency * max(_FULL_ALLOWANCE, room // 4)), _LEAST_ALLOWANCE))
    longest = min(max(allowance * 2 // 5, _LEAST_ALLOWANCE), room * 2 // 5 + 1)
    costs = np.minimum(matches.rows.tokens, longest) + _LINE_TOKENS
    worth = chances(matches, query, nearby, meaning) / costs
    worth[_plain_winners(matches)] += worth.max() + _HIGHEST_PRICE
    places = (worth >= min(_price(room) / urgency, _HIGHEST_PRICE)).nonzero()[0]
    places = places[(-worth[places]).argsort()][: max(_MOST_CANDIDATES, allowance // 20)]
    too_long = matches.rows.tokens[places] > longest
    places = places[~too_long | (too_long.cumsum() <= _MOST_NARROWED)]
    places = places[: costs[places].cumsum().searchsorted(allowance) + 1]
    return _choices(matches, places, worth[places] / worth[places[:1]] * urgency), longest


def best_matches(matches: Matches, query: Query, similarity: Floats | None, limit: int) -> list[Choice]:
    """For a search: the best passage of each message that itself matches, whatever its size."""
    meaning, lift = _standardised(similarity)
    plain = matches.plain
    found = plain > 0 if lift is None else (plain > 0) | (lift >= _LEAST_LIFT)
    scores = chances(matches, query, nearby_strength(matches), meaning)
    # Whoever searches wants the message that holds the words before the one beside it.
    scores *= np.exp(plain - plain.max())
    places = np.flatnonzero(found)
    places = places[np.argsort(-scores[places])]
    best: dict[tuple[int, int], Choice] = {}
    for choice in _choices(matches, places, scores[places] / (scores[places].sum() or 1)):
        best.setdefault((choice.owner, choice.seq), choice)
    return list(best.values())[:limit]


def narrowed(passage: Passage, query: Query, longest: int, counter: TokenCounter) -> Passage:
    """The passage, or if it is longer than `longest`, its part with the most telling of the query's terms."""
    if passage.tokens <= longest:
        return passage
    text = text_of(passage.message.body)[passage.start : passage.end]
    parts = split(text, max(size_of(text) * longest // passage.tokens, 16))
    held = [query.terms.keys() & map(term_of, words_of(text[start:end])) for start, end in parts]
    holders = Counter(term for terms in held for term in terms)
    worth = [sum(query.terms[term] / holders[term] for term in terms) for terms in held]
    start, end = parts[worth.index(max(worth))]
    return replace(passage, start=passage.start + start, end=passage.start + end, tokens=counter.text(text[start:end]))


@lru_cache(maxsize=256)
def _price(room: int) -> float:
    return float(np.interp(room, _PRICE_ROOMS, _PRICES))


def _plain_winners(matches: Matches) -> Ids:
    """The one or two passages whose own words match far better than any other's. They go first, whatever they cost."""
    plain = matches.plain
    near_best = 0.8 * float(plain.max())
    rivals = sorted(plain[plain > near_best / _CLEAR_LEAD].tolist())
    third = rivals[-3] if len(rivals) >= 3 else 0
    return (plain > max(_CLEAR_LEAD * third, near_best)).nonzero()[0]


def _urgency(matches: Matches, query: Query, best: float, lift: float) -> float:
    """By what kind of turn it is, and by how much of it the past can match with words that are not everywhere."""
    most, start, whole, power, _ = _DEMANDS[query.need]
    if query.periods and query.need is Need.MEMORY:
        return most
    # The mean of two measures: the share of the turn that is matched, and the match against one unique word's.
    matched = best / sqrt(matches.whole * log(matches.passages[-1] + 2)) if best else 0
    return most * min(max((max(matched, lift * _LIFT_AS_MATCH) - start) / (whole - start), 0), 1) ** power


def _standardised(similarity: Floats | None) -> tuple[Floats | None, Floats | None]:
    """Models' cosines differ in range, so give standard scores, and the way covered from the median to 1."""
    if similarity is None or not len(known := similarity[~np.isnan(similarity)]):
        return None, None
    middle = float(np.median(known))
    above = np.nan_to_num(similarity - middle)
    return np.minimum(above / (float(known.std()) + 1e-3), 8), above / max(1 - middle, 1e-3)


def _choices(matches: Matches, places: np.ndarray, scores: np.ndarray) -> list[Choice]:
    rows = matches.rows
    columns = [column[places].tolist() for column in (rows.owner, rows.seq, rows.start, rows.end, rows.tokens)]
    return list(map(Choice, *columns, scores.tolist()))
