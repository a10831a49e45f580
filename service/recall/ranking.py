"""The chance that each passage is the one a turn needs, from its words, its neighbours, its speaker and its date."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from service.recall.analysis import Rows, Trait
from service.recall.index import Ids
from service.recall.matching import Floats, Matches
from service.recall.query import Query


@dataclass(frozen=True)
class Weights:
    """What each sign adds to a passage's log odds."""

    nearby: float = 3.2
    thread: float = 1.2
    scene: float = 2.6
    meaning: float = 0.5
    meaning_nearby: float = 0.6
    named_speaker: float = 2.4
    named_period: float = 3.6
    own_words: float = 2.0
    assistants_words: float = 2.5
    opens_sitting: float = 1.5
    length: float = -1.7
    ends_asking: float = -0.8
    number: float = 1.4
    name: float = 0.5
    time_when_asked: float = 1.6


WEIGHTS = Weights()

_PAUSE_MINUTES = 30
_SCENE_PASSAGES = 32
_THREAD_FADE = 0.9
_COMMON_TOKENS = 80
_NEWEST = 0.2
_MIX = np.array([0.9, 0.1], np.float32)
_FADING = (0.8 ** np.abs(np.arange(-6, 7)) / 7).astype(np.float32)


def nearby_strength(matches: Matches) -> Floats:
    """A term also counts, less, for the messages around it; fully for the answer to a question that holds it."""
    own = matches.strength
    near = own.copy()
    asks = (matches.rows.traits[:-1] & Trait.ASKS.value) > 0
    half = own * 0.5
    np.maximum(near[:, 1:], np.where(asks, own[:, :-1], half[:, :-1]), out=near[:, 1:])
    np.maximum(near[:, 2:], own[:, :-2] * 0.7, out=near[:, 2:])
    np.maximum(near[:, :-1], half[:, 1:], out=near[:, :-1])
    np.maximum(near[:, :-2], half[:, 2:], out=near[:, :-2])
    return matches.idf @ near


def chances(matches: Matches, query: Query, nearby: Floats, meaning: Floats | None) -> Floats:
    """They add up to 1. A share follows the words and meaning alone, so that no habit can bury a plain match."""
    odds = log_odds(matches, query, nearby, meaning, WEIGHTS)
    both = np.array((odds, matches.plain if meaning is None else matches.plain + meaning))
    both += matches.passages * (_NEWEST / (matches.passages[-1] + 1))
    both[:, matches.hidden] = -np.inf
    both -= both.max(axis=1, keepdims=True)
    np.exp(both, out=both)
    mixed: Floats = (_MIX / both.sum(axis=1)) @ both
    return mixed


def log_odds(matches: Matches, query: Query, nearby: Floats, meaning: Floats | None, weights: Weights) -> Floats:
    """`meaning` is each passage's similarity to the query, in standard deviations from the mean."""
    rows = matches.rows
    odds = _habits(weights, query.about_user, query.about_assistant, query.asks_when)[rows.traits]
    odds += weights.length * np.log(np.maximum(rows.tokens * np.float32(1 / _COMMON_TOKENS), 1, dtype=np.float32))
    since_pause, scenes = _sittings(matches.passages, rows)
    odds += 2 * weights.opens_sitting / (2 + since_pause)
    if best := float(nearby.max()):
        scale = (10 * best) ** -0.5  # A rarer match makes the ranking sharper, though less than in proportion.
        odds += weights.nearby * scale * nearby
        odds += weights.thread * scale * (matches.idf @ _lingering(matches.strength))
        odds += weights.scene * _scene_match(matches.strength, scenes)
    if meaning is not None:
        odds += weights.meaning * meaning + weights.meaning_nearby * np.convolve(meaning, _FADING)[6:-6]
    if query.speaker:
        odds += weights.named_speaker * (rows.speaker == query.speaker)
    if query.periods:
        odds += weights.named_period * (np.searchsorted(query.periods, rows.minute, "right") & 1)
    return odds


@lru_cache(maxsize=8)
def _habits(weights: Weights, about_user: bool, about_assistant: bool, asks_when: bool) -> Floats:
    """Log odds for every mix of traits."""
    worth = {
        Trait.FROM_USER: weights.own_words * about_user,
        Trait.FROM_ASSISTANT: weights.assistants_words * about_assistant,
        Trait.ENDS_ASKING: weights.ends_asking,
        Trait.HAS_NUMBER: weights.number,
        Trait.HAS_NAME: weights.name,
        Trait.HAS_TIME: weights.time_when_asked * asks_when,
    }
    mixes = range(2 * max(Trait))
    return np.array([sum(odds for trait, odds in worth.items() if mix & trait) for mix in mixes], np.float32)


def _sittings(passages: Ids, rows: Rows) -> tuple[Ids, Ids]:
    """How far each passage is from the last long pause, and where scenes start: at pauses, and then at intervals."""
    pauses = np.abs(rows.minute[1:] - rows.minute[:-1]) > _PAUSE_MINUTES
    jumps = passages[1:] - passages[:-1] > 1
    opened = np.zeros_like(passages)
    opened[1:] = passages[1:] * (pauses & ~jumps)
    since_pause = passages - np.maximum.accumulate(opened)
    starts = since_pause % _SCENE_PASSAGES == 0
    starts[1:] |= jumps
    starts[0] = True
    return since_pause, starts.nonzero()[0]


def _lingering(strength: Floats) -> Floats:
    """A subject, once named, is spoken of for a while without its name."""
    lingering = strength.copy()
    for step in (1, 2, 4, 8):
        np.maximum(lingering[:, step:], lingering[:, :-step] * _THREAD_FADE**step, out=lingering[:, step:])
    return lingering


def _scene_match(strength: Floats, starts: Ids) -> Floats:
    """BM25 of each passage's scene among the scenes, as a share of the best."""
    uses = np.add.reduceat(strength, starts, axis=1)
    idf = np.log((len(starts) + 1) / ((uses > 0).sum(axis=1) + 0.5))
    scores = idf @ (uses / (uses + 1.5))
    lengths = np.concatenate((starts[1:], [strength.shape[1]])) - starts
    shares: Floats = (scores / scores.max()).repeat(lengths)
    return shares
