"""Priors: all that ranking knows of a passage before a query comes. They are worked out once, as it is indexed."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from service.recall.cues import Cue
from service.recall.passages import Ints, Rows, Trait
from service.recall.weights import RANKING

Floats = NDArray[np.float32]
Signals = dict[str, Floats]

_TRAITS = {cue.name.lower(): cue.value for cue in Cue} | {
    "person": Trait.FROM_PERSON.value,
    "asks": Trait.ASKS.value,
    "name": Trait.HAS_NAME.value,
    "piece": Trait.IS_PIECE.value,
}
_TRAIT_BITS = np.array(list(_TRAITS.values()), np.int32)[:, None]

_LOG_LONG, _LOG_SHORT = np.log([80, 30], dtype=np.float32)
"""Of tokens. Length counts as a signal above the first, and brevity below the second."""
_PAUSE_MINUTES = 30
"""A silence after which talk starts afresh."""
_TOPIC_PASSAGES = 32
"""Talk without a pause is taken to change its topic this often."""
_NEXT_SHARE = 0.5
"""Of a match, that counts for the next passage."""
_DOCUMENT_TOKENS = 200
_TELLING_CUES = Cue.NUMBER | Cue.SELF | Cue.LIMIT | Cue.CHANGE
_USER_CHANGES = Trait.FROM_USER | Cue.CHANGE
_LONGEST_CHANGE = 50
"""Tokens. A longer message that says "now" is mostly about something else."""


class Priors(NamedTuple):
    """One value a passage in each. A flag is 0 or 1."""

    ordinary: Floats
    about_past: Floats
    about_speaker: Floats
    """Log odds, for each kind of turn that `RANKING` has weights for."""
    person: Floats
    long: Floats
    since_pause: Floats
    """How many passages ago the last pause was."""
    opens_topic: Floats
    passed_on: Floats
    """The part of its match that counts for the next passage: all, if that answers it."""
    is_bare: Floats
    """Such as "Noted.": it has at most one term and no telling cue, and answers no question."""
    is_change: Floats
    """A short statement of the user's that something is no longer as it was."""
    is_document: Floats
    """It is long, or a piece of a long message."""


def priors_of(rows: Rows, since_pause: float) -> Floats:
    """The table of `Priors`. The first row only tells what the second follows, and `since_pause` is that row's."""
    counted = np.arange(since_pause, since_pause + len(rows.seq), dtype=np.float32)
    counted[1:] -= np.maximum.accumulate(counted[1:] * (np.abs(rows.minute[1:] - rows.minute[:-1]) > _PAUSE_MINUTES))
    signals = passage_signals(rows, counted)
    is_bare = (rows.terms <= 1) & (rows.traits & _TELLING_CUES == 0)
    is_bare[1:] &= signals["asks"][:-1] == 0
    is_change = (rows.traits & (_USER_CHANGES | Cue.QUESTION.value) == _USER_CHANGES) & (rows.tokens <= _LONGEST_CHANGE)
    table = [
        *weighted(signals, RANKING),
        signals["person"],
        signals["long_from_person"] + signals["long_from_others"],
        counted,
        counted % _TOPIC_PASSAGES == 0,
        np.maximum(signals["asks"], _NEXT_SHARE),
        is_bare,
        is_change,
        np.maximum(signals["piece"], rows.tokens >= _DOCUMENT_TOKENS),
    ]
    return np.array(table, np.float32)


def passage_signals(rows: Rows, since_pause: Floats) -> Signals:
    """The signals that no query changes, for consecutive passages."""
    found = trait_signals(rows.traits)
    person, size = found["person"], np.log(rows.tokens, dtype=np.float32)
    long = np.maximum(size - _LOG_LONG, 0)
    found["long_from_person"] = long * person
    found["long_from_others"] = long - found["long_from_person"]
    found["short"] = np.minimum(size - _LOG_SHORT, 0)
    found["answers_question"] = shifted(found["asks"] * person, 1) * person
    found["after_pause"] = np.divide(2, 2 + since_pause, dtype=np.float32)
    return found


def trait_signals(traits: Ints) -> Signals:
    return dict(zip(_TRAITS, ((traits & _TRAIT_BITS) > 0).astype(np.float32), strict=True))


def weighted(signals: Signals, weights: Mapping[str, float | tuple[float, ...]]) -> Floats:
    """The weighted sum for each passage; a row of sums for each weight, where a signal has several."""
    factors = np.array([weights[name] for name in signals], np.float32)
    total: Floats = factors.T @ np.array([*signals.values()], np.float32)
    return total


def shifted(values: Floats, places: int) -> Floats:
    """For each passage, the value of the one so many places before it."""
    moved = np.zeros(len(values), np.float32)
    moved[places:] = values[:-places]
    return moved
