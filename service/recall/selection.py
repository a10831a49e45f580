"""How much a turn recalls, and which passages give the most for their tokens."""

from math import log
from typing import NamedTuple

import numpy as np

from service.conversation.messages import Passage, StoredMessage, text_of
from service.recall.matching import Floats, Matches
from service.recall.query import Need, Query
from service.recall.ranking import chances, nearby_strength
from service.recall.splitting import size_of, split
from service.recall.terms import term_of, words_of

# For each need: the most urgency, and the match at which urgency starts and at which it is whole.
_URGENCY = {Need.MEMORY: (1.0, 0.0, 0.3), Need.QUESTION: (0.25, 0.25, 0.7), Need.STATEMENT: (0.08, 0.4, 0.8)}
_FULL_ALLOWANCE = 4000
_LEAST_ALLOWANCE = 120
_LINE_TOKENS = 3
_MOST_CANDIDATES = 200
_MOST_NARROWED = 3
# The least chance that a token must buy, by the room for history. A small prompt has no cached prefix to speak of, and
# in a very large one recall is a small part. Between them, recall is what decides the share of uncached tokens.
_PRICE_ROOMS, _PRICES = (4000, 8000, 16000), (6e-6, 5e-5, 6e-6)
_LIFT_AS_MATCH = 1.2
_LEAST_LIFT = 0.3


class Choice(NamedTuple):
    owner: int
    seq: int
    start: int
    end: int
    tokens: int
    score: float


def choose(matches: Matches, query: Query, likeness: Floats | None, room: int) -> tuple[list[Choice], int]:
    """The passages worth their price, best first, and the most tokens that one of them may take.

    The first one's score is the turn's urgency, up to 1. `likeness` holds cosines, NaN where there is no vector yet.
    """
    meaning, lift = _standardised(likeness)
    nearby = nearby_strength(matches)
    urgency = _urgency(matches, query, float(nearby.max()), 0 if lift is None else float(lift.max()))
    if not urgency:
        return [], 0
    allowance = min(room, max(int(urgency * max(_FULL_ALLOWANCE, room // 4)), _LEAST_ALLOWANCE))
    longest = max(allowance * 2 // 5, min(allowance, _LEAST_ALLOWANCE) // 2)
    costs = np.minimum(matches.rows.tokens, longest) + _LINE_TOKENS
    worth = chances(matches, query, nearby, meaning) / costs
    places = np.flatnonzero(worth >= np.interp(room, _PRICE_ROOMS, _PRICES) / urgency)
    places = places[np.argsort(-worth[places])][: max(_MOST_CANDIDATES, allowance // 20)]
    places = places[: costs[places].cumsum().searchsorted(allowance) + 1]
    if not len(places):
        return [], 0
    choices = _choices(matches, places, worth[places] / worth[places[0]] * urgency)
    too_long = [choice for choice in choices if choice.tokens > longest][_MOST_NARROWED:]
    return [choice for choice in choices if choice not in too_long] if too_long else choices, longest


def best_matches(matches: Matches, query: Query, likeness: Floats | None, limit: int) -> list[Choice]:
    """For a search: the best passage of each message that itself matches, whatever its size."""
    meaning, lift = _standardised(likeness)
    plain = matches.rarity @ matches.strength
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


def narrowed(choice: Choice, message: StoredMessage, query: Query, longest: int, foreign: bool) -> Passage:
    """The passage, or if it is longer than `longest`, its part with most of the query's terms."""
    if choice.tokens <= longest:
        return Passage(message, choice.start, choice.end, choice.tokens, choice.score, foreign)
    text = text_of(message.body)[choice.start : choice.end]
    parts = split(text, max(size_of(text) * longest // choice.tokens, 16))
    held = [query.terms.keys() & map(term_of, words_of(text[start:end])) for start, end in parts]
    worth = [sum(query.terms[term] / sum(term in other for other in held) for term in terms) for terms in held]
    start, end = parts[worth.index(max(worth))]
    tokens = choice.tokens * (end - start) // len(text) + 1
    return Passage(message, choice.start + start, choice.start + end, tokens, choice.score, foreign)


def _urgency(matches: Matches, query: Query, best: float, lift: float) -> float:
    """By what kind of turn it is, and by how much of it the past can match with words that are not everywhere."""
    most, start, whole = _URGENCY[query.need]
    if query.periods and query.need is Need.MEMORY:
        return most
    matched = min(best / matches.whole, best / log(matches.passages[-1] + 2)) if best else 0
    return most * min(max((max(matched, lift * _LIFT_AS_MATCH) - start) / (whole - start), 0), 1)


def _standardised(likeness: Floats | None) -> tuple[Floats | None, Floats | None]:
    """Models' cosines differ in range, so give standard scores, and the way covered from the median to 1."""
    if likeness is None or not len(known := likeness[~np.isnan(likeness)]):
        return None, None
    middle = float(np.median(known))
    above = np.nan_to_num(likeness - middle)
    return np.minimum(above / (float(known.std()) + 1e-3), 8), above / max(1 - middle, 1e-3)


def _choices(matches: Matches, places: np.ndarray, scores: np.ndarray) -> list[Choice]:
    rows = matches.rows
    columns = [column[places].tolist() for column in (rows.owner, rows.seq, rows.start, rows.end, rows.tokens)]
    return list(map(Choice, *columns, scores.tolist()))
