"""How much a turn recalls, which passages give the most for their tokens, and which messages it refers to."""

from collections import Counter
from dataclasses import replace
from math import ceil, exp, log, sqrt
from typing import NamedTuple

import numpy as np

from service.conversation.messages import Passage
from service.recall.matching import Matches
from service.recall.passages import Hit, Rows, Trait, hits_at
from service.recall.priors import Floats
from service.recall.query import Query
from service.recall.ranking import chances, highest, nearby_match
from service.recall.weights import NEED
from service.search.splitting import size_of, split
from service.search.terms import terms_of
from service.tokens.counter import TokenCounter

LINE_TOKENS = 3
"""What quoting a passage costs beside its words."""

_ALLOWANCE = 1100
"""Tokens that any turn may recall if the past matches it, or a twelfth of a large room. Each is billed in full, where
cached ones cost a tenth."""
_FEWEST_PASSAGES = 32
"""Where messages are long, the allowance is doubled if need be to hold so many."""
_WIDEST_ALLOWANCE = 8000
"""Tokens more for a turn that surely asks about the past. Wider searches found little else."""
_ORDINARY_PART = 0.3
"""Of a small room, for a turn that surely does not ask about the past. Kept words serve it better than weak hits."""
_NEED_RAMP = (0.45, 0.9)
"""The chances between which a turn earns that. Many turns have a slight chance, and would add up to a large bill."""
_CHANGE_CHANCE = 0.3
"""Against that of the best passage, if it is the user's: the chance that some later statement has changed it. The
more statements speak of a change, the less that says."""
_FULL_MATCH = 0.4
"""A weaker match than this earns only its share of the allowance."""
_FROM_USER = Trait.FROM_USER.value
_BARE_CHANCE = 0.001
"""What is left of the chance of a bare "Noted.", which is cheap enough to pass for a bargain."""
_LEAST_WORTH = 0.01
"""The chance that the whole allowance would buy at a passage's rate. Less is not worth reading."""
_MOST_NARROWED = 3
"""Passages that are too long for the room, and are cut down to their best part."""
_SHORTEST_NARROWED = 140
"""Tokens. A shorter part is no longer a paragraph."""

_SEARCH_SHARPNESS = 3
"""How much more a search weighs a passage's own words than recall does."""
_LIFT_AS_MATCH = 2
"""A similarity halfway from the median to 1 counts as a full match of words."""
_LEAST_LIFT = 0.3
"""Of that way, for a search to list a message that shares no word with it."""


class Ranked(NamedTuple):
    """The passages near a query's matches, with the chance of each."""

    rows: Rows
    chance: Floats
    match: float
    """About 1 where one place in the past holds all of a turn's words, and they are rare."""
    need: float
    """The chance that the turn asks about the past."""


def rank(matches: Matches, query: Query, similarity: Floats | None) -> Ranked:
    """`similarity` holds cosines, NaN where there is no vector yet."""
    meaning, lift = standardised(similarity)
    nearby = nearby_match(matches)
    found = need_signals(matches, query, nearby)
    need = 1 / (1 + exp(-sum([NEED[name] * value for name, value in found.items()])))
    match = max(found["match"], 0 if lift is None else _LIFT_AS_MATCH * float(lift.max()))
    chance = chances(matches, query, nearby, meaning, need)
    chance[matches.priors.is_bare > np.sign(matches.bm25)] *= _BARE_CHANCE
    _favour_changes(matches, chance)
    return Ranked(matches.rows, chance, match, need)


def _favour_changes(matches: Matches, chance: Floats) -> None:
    """A move shares no word with the address that it replaces, but is needed whenever that is."""
    best = int(chance.argmax())
    if matches.rows.traits.item(best) & _FROM_USER and len(later := matches.priors.is_change[best + 1 :].nonzero()[0]):
        chance[later + (best + 1)] += _CHANGE_CHANCE * chance.item(best) / len(later) ** 2


def need_signals(matches: Matches, query: Query, nearby: Floats) -> dict[str, float]:
    best, unique = highest(nearby), log(matches.end + 1)
    asked = max(matches.query_idf, best, 1e-3)
    return {
        "bias": 1,
        # The geometric mean of the share of the turn that is matched, and the match against one unique word's.
        "match": best / sqrt(asked * unique),
        "coverage": best / asked,
        "rarest": max(matches.idf.tolist(), default=0) / unique,
        "question": query.is_question,
        "asks_fact": query.asks_fact and query.is_question,
        "past_talk": query.cites_past_talk,
        "points_back": query.points_back and not query.speakers,
        "about_self": query.is_about_self,
        "request": query.is_request,
        "named_speaker": bool(query.speakers) and query.is_question,
        "named_period": bool(query.periods),
        "length": log(1 + matches.query_idf / 20),
    }


def longest_passage(room: int) -> int:
    """The most tokens that a passage takes of this room, unless the turn refers to its message."""
    return min(max(room * 2 // 5, _SHORTEST_NARROWED), room // 2 + 1)


def choose(ranked: Ranked, room: int) -> list[Hit]:
    """The passages with the most chance for their tokens, best first.

    Those that the prompt shows anyway count against the allowance. So a larger budget, which shows more, recalls less
    and still holds all that a smaller one does.
    """
    low, high = _NEED_RAMP
    allowance = max(_ALLOWANCE, room // 12) * min(ranked.match / _FULL_MATCH, 1) + 1
    allowance += _WIDEST_ALLOWANCE * min(max((ranked.need - low) / (high - low), 0), 1)
    longest, tokens = longest_passage(room), ranked.rows.tokens
    costs = np.minimum(tokens, longest) + LINE_TOKENS
    worth = ranked.chance / costs
    places = (worth >= min(_LEAST_WORTH / allowance, highest(worth))).nonzero()[0]
    places = places[(-worth[places]).argsort()]
    if len(too_long := (tokens[places] > longest).nonzero()[0]) > _MOST_NARROWED:
        places = np.delete(places, too_long[_MOST_NARROWED:])
    totals = costs[places].cumsum()
    allowance = max(allowance, min(2 * allowance, totals.item(min(_FEWEST_PASSAGES, len(totals)) - 1)))
    allowance = min(allowance, room * min(_ORDINARY_PART + 2 * ranked.need, 1))
    return hits_at(ranked.rows, places[: totals.searchsorted(ceil(allowance)) + 1])


def best_matches(matches: Matches, query: Query, similarity: Floats | None, limit: int) -> dict[Hit, float]:
    """For a search: the best passage of each message that itself matches, whatever its size, with its score."""
    meaning, lift = standardised(similarity)
    bm25 = matches.bm25
    found = bm25 > 0 if lift is None else (bm25 > 0) | (lift >= _LEAST_LIFT)
    scores = chances(matches, query, nearby_match(matches), meaning, need=1)
    # Whoever searches wants the message that holds the words before the one beside it.
    scores *= np.exp(_SEARCH_SHARPNESS * (bm25 - bm25.max()))
    places = np.flatnonzero(found)
    places = places[np.argsort(-scores[places])]
    shares = (scores[places] / (scores[places].sum() or 1)).tolist()
    best: dict[tuple[int, int], tuple[Hit, float]] = {}
    for hit, share in zip(hits_at(matches.rows, places), shares, strict=True):
        best.setdefault(hit[:2], (hit, share))
    return dict(list(best.values())[:limit])


def narrowed(passage: Passage, query: Query, longest: int, counter: TokenCounter) -> Passage:
    """The part of a passage, of about `longest` tokens, that holds the rarest of the query's terms."""
    text = passage.words
    parts = split(text, max(size_of(text) * longest // passage.tokens, 16))
    held = [query.terms.keys() & terms_of(text[start:end]) for start, end in parts]
    holders = Counter(term for terms in held for term in terms)
    worth = [sum(query.terms[term] / holders[term] for term in terms) for terms in held]
    start, end = parts[worth.index(max(worth))]
    return replace(passage, start=passage.start + start, end=passage.start + end, tokens=counter.text(text[start:end]))


def standardised(similarity: Floats | None) -> tuple[Floats | None, Floats | None]:
    """Standard scores, and the lift: the way covered from the median to 1. Models' cosines differ in range."""
    if similarity is None or not len(known := similarity[~np.isnan(similarity)]):
        return None, None
    middle = float(np.median(known))
    above = np.nan_to_num(similarity - middle)
    return np.minimum(above / (float(known.std()) + 1e-3), 8), above / max(1 - middle, 1e-3)
