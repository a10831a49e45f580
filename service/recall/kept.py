"""Kept words: which of the user's older words stay in the prompt, chosen without knowing what will be asked."""

import numpy as np

from service.recall.cues import Cue
from service.recall.index import Ids
from service.recall.matching import Mask
from service.recall.passages import Hit, Rows, Trait, hits_at, hits_of
from service.recall.priors import Signals, trait_signals, weighted
from service.recall.selection import LINE_TOKENS
from service.recall.weights import KEEPING

_AGE_PENALTY = 0.1
"""Log odds lost with the logarithm of a statement's age in statements, so that of equals the newer is kept."""
_CHANGE_BONUS = 1.5
"""Log odds. To lose a change is worse than to lose a fact, since the old fact may then be shown alone."""
_REST_OF_PIECE = 100
"""Log odds. What is left of a long message comes after all others, since half of it is of little use."""
_OFFERED = 1.25
"""Times the share, since sizes here are estimates and repeats will be dropped."""


def choose_kept(rows: Rows, eligible: Mask, share: int) -> list[Hit]:
    """Best first: every statement by its worth for its tokens, then the passages around them.

    A passage that follows its own statement replaces it. So while all fit, all are whole.
    """
    places = np.flatnonzero(eligible & (rows.traits & Trait.FROM_USER.value > 0))
    if not len(places):
        return []
    places = places[rows.minute[places].argsort(kind="stable")]
    whole, stated = rows.tokens[places], statement_tokens(rows, places)
    worth = weighted(signals(rows, places), KEEPING) - np.log(stated + LINE_TOKENS)
    worth += _CHANGE_BONUS * (rows.traits[places] & Cue.CHANGE.value > 0)
    worth -= _AGE_PENALTY * np.log(np.arange(len(places), 0, -1))
    most = int(share * _OFFERED)

    first = _best_within(worth, stated + LINE_TOKENS, most)
    at = places[first]
    hits = hits_of(rows.owner[at], rows.seq[at], rows.statement_start[at], rows.statement_end[at], stated[first])
    if len(first) == len(places):
        cut = np.flatnonzero(stated < whole)
        worth -= _REST_OF_PIECE * (rows.traits[places] & Trait.IS_PIECE.value > 0)
        spare = most - int(stated.sum()) - LINE_TOKENS * len(places)
        rest = cut[_best_within(worth[cut], (whole - stated)[cut], spare)]
        hits += hits_at(rows, places[rest])
    return hits


def statement_tokens(rows: Rows, places: Ids) -> Ids:
    length = (rows.statement_end - rows.statement_start)[places].astype(np.int64)
    tokens: Ids = -(-rows.tokens[places] * length // (rows.end - rows.start)[places])
    return tokens


def signals(rows: Rows, places: Ids) -> Signals:
    found = trait_signals(rows.traits[places])
    del found["person"]
    found["terms"] = np.log1p(np.minimum(rows.terms[places], 12), dtype=np.float32)
    return found


def _best_within(worth: np.ndarray, costs: np.ndarray, room: int) -> np.ndarray:
    order = np.arange(len(worth))
    if len(worth) > (most := max(room // (LINE_TOKENS + 1), 0) + 1):  # No more could fit, so no more are sorted.
        order = np.flatnonzero(worth >= np.partition(worth, -most)[-most])
    order = order[np.argsort(-worth[order], kind="stable")]
    return order[: costs[order].cumsum().searchsorted(room, "right")]
