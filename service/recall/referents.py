"""Referents: the messages that a turn refers to, such as a pasted document. They come back whole."""

import numpy as np

from service.recall.matching import Matches
from service.recall.passages import Hit, Trait, hits_at
from service.recall.selection import Ranked

SURE = 0.5
"""The chance that a message needs in order to come back whole at the expense of kept words."""

_LEAST_CHANCE, _LEAST_MATCH = 0.3, 0.45
"""A turn refers to a message that is this likely to be the one it needs, if the past matches it this well."""
_CANDIDATES = 6
"""The likeliest passages, whose chances are added up by message."""

_LEAST_COVERAGE = 0.25
"""Of the turn's terms, by IDF, that a document must hold. Ranking holds its length against it."""
_PASTED_LEAD, _WRITTEN_LEAD = 0.8, 1.4
"""Times what any other exchange holds. Users paste few long things, but most replies are long."""


def referents(matches: Matches, ranked: Ranked) -> dict[Hit, float]:
    """The best passage of each such message, with the chance of the whole message."""
    by_message: dict[tuple[int, int], tuple[Hit, float]] = {}
    if ranked.match >= _LEAST_MATCH and len(places := (ranked.chance >= _LEAST_CHANCE / _CANDIDATES).nonzero()[0]):
        places = places[(-ranked.chance[places]).argsort()][:_CANDIDATES]
        for hit, chance in zip(hits_at(ranked.rows, places), ranked.chance[places].tolist(), strict=True):
            best, before = by_message.get(hit[:2], (hit, 0))
            by_message[hit[:2]] = best, before + chance
    if named := _named_by_its_terms(matches):
        by_message[named[:2]] = named, SURE
    return {hit: chance for hit, chance in by_message.values() if chance >= _LEAST_CHANCE}


def _named_by_its_terms(matches: Matches) -> Hit | None:
    rows = matches.rows
    long = matches.priors.is_document.nonzero()[0]
    if not len(long):
        return None
    held = np.sign(matches.strength).dot(matches.idf)
    leads = np.where(rows.traits[long] & Trait.FROM_USER.value, _PASTED_LEAD, _WRITTEN_LEAD)
    newest_best = len(long) - 1 - int((held[long] / leads)[::-1].argmax())
    best = long[newest_best]
    elsewhere = held[np.abs(rows.seq - rows.seq[best]) > 1].max(initial=0)
    if held[best] <= max(_LEAST_COVERAGE * matches.query_idf, leads[newest_best] * elsewhere):
        return None
    return hits_at(rows, best[None])[0]
