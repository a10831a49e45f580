"""The chance that each passage is the one a turn needs: a softmax over its priors and its weighted signals."""

from functools import cache

import numpy as np

from service.recall.cues import Cue
from service.recall.matching import Matches
from service.recall.priors import Floats, Signals, shifted
from service.recall.query import Query
from service.recall.weights import RANKING

_HALF, _SAME_SPEAKER = np.float32(0.5), np.float32(0.7)
"""What a term counts for in the two passages before it, and in the second after it, where its speaker goes on."""
_THREAD_FADE = {step: np.float32(0.9**step) for step in (1, 2, 4, 8)}
"""What is left of a term's strength so many passages later."""
_MEANING_FADE = (0.8 ** np.abs(np.arange(-6, 7)) / 7).astype(np.float32)
"""How similarity spreads over the six passages on either side."""
_NEWEST_BONUS = 0.2
"""Log odds of the newest passage over the oldest, so that of equal statements the newer wins."""
_SURE_NEED = 0.4
"""From this chance that a turn asks about the past, only the weights for that count: they spread the chance wider."""
_PLAIN_SHARE = 0.03
"""This much of the chance follows words and meaning alone, so that no other signal can bury a plain match."""


def chances(matches: Matches, query: Query, nearby: Floats, meaning: Floats | None, need: float) -> Floats:
    """They add up to 1. `need` is the chance that the turn asks about the past, which has weights of its own."""
    priors, found = matches.priors, query_signals(matches, query, nearby, meaning)
    own = [
        priors.about_speaker if query.speakers else priors.about_past,
        priors.ordinary,
        matches.bm25 if meaning is None else matches.bm25 + meaning,
    ]
    newness = matches.passages.astype(np.float32) * (_NEWEST_BONUS / matches.end)
    odds = _factors(tuple(found), bool(query.speakers)).dot(np.array([*own, newness, *found.values()]))
    odds -= np.maximum.reduce(odds, 1, keepdims=True)
    np.exp(odds, odds)
    past = (1 - _PLAIN_SHARE) * min(need / _SURE_NEED, 1)
    mix = np.array([past, 1 - _PLAIN_SHARE - past, _PLAIN_SHARE], np.float32)
    mixed: Floats = (mix / np.add.reduce(odds, 1)).dot(odds)
    return mixed


@cache
def _factors(names: tuple[str, ...], names_speaker: bool) -> Floats:
    """For the past, an ordinary turn and a plain match: 1 for its own term and for newness, then the weights."""
    weights = [(RANKING[name][1 + names_speaker], RANKING[name][0], 0) for name in names]
    return np.array([*np.eye(3), np.ones(3), *weights], np.float32).T.copy()


def query_signals(matches: Matches, query: Query, nearby: Floats, meaning: Floats | None) -> Signals:
    """One value a passage for each signal that applies. `meaning` is similarity, in standard deviations."""
    rows, person = matches.rows, matches.priors.person
    found, others = {}, 1 - person
    if best := highest(nearby):
        scale = np.float32((10 * best) ** -0.5)  # A rarer match sharpens the ranking, though less than in proportion.
        found["bm25"], found["nearby"] = matches.bm25 * scale, nearby * scale
        found["any_term"], found["person_bm25"] = np.sign(matches.bm25), found["bm25"] * person
        found["follows_own_match"] = shifted(found["bm25"], 2)
        found["thread"] = _thread_strength(matches.strength).dot(matches.idf * scale)
        found["topic"] = _topic_match(matches)
        found["answers_match"] = shifted(found["person_bm25"], 1) * others
    if meaning is not None:
        found["meaning"], found["meaning_nearby"] = meaning, np.convolve(meaning, _MEANING_FADE)[6:-6]
    if query.is_about_assistant:
        found["assistant_when_about_it"] = others
    elif query.is_about_self:
        found["person_when_about_self"] = person
    if not query.is_question:
        found["long_when_ordered"] = matches.priors.long
    if query.asks_when:
        found["time_when_asked"] = (rows.traits & Cue.TIME.value > 0).astype(np.float32)
    if len(query.speakers) == 1:
        found["named_speaker"] = (rows.speaker == min(query.speakers)).astype(np.float32)
    if query.periods:
        found["named_period"] = (np.searchsorted(query.periods, rows.minute, "right") & 1).astype(np.float32)
    return found


def nearby_match(matches: Matches) -> Floats:
    """BM25 in which a term also counts, less, for the passages around it; fully for the answer to a question."""
    own = matches.strength
    near, half = own.copy(), own * _HALF
    _raise_to(near[1:], (own * matches.priors.passed_on[:, None])[:-1])
    _raise_to(near[2:], own[:-2] * _SAME_SPEAKER)
    _raise_to(near[:-1], half[1:])
    _raise_to(near[:-2], half[2:])
    score: Floats = near.dot(matches.idf)
    return score


def highest(values: Floats) -> float:
    """As `values.max()`, at a third of the cost on a short array."""
    found: float = values.item(values.argmax())
    return found


def _raise_to(values: Floats, least: Floats) -> None:
    np.maximum(values, least, out=values)


def _thread_strength(strength: Floats) -> Floats:
    """Each term's strength, fading over the passages after it: a subject is spoken of for a while without its name."""
    lasting = strength.copy()
    for step, fade in _THREAD_FADE.items():
        _raise_to(lasting[step:], lasting[:-step] * fade)
    return lasting


def _topic_match(matches: Matches) -> Floats:
    """BM25 of each passage's topic among the topics, as a share of the best."""
    starts = matches.priors.opens_topic.nonzero()[0]
    uses = np.add.reduceat(matches.strength, starts)
    idf = np.log((len(starts) + 1) / (np.add.reduce(np.sign(uses)) + 0.5))
    scores = (uses / (uses + 1.5)).dot(idf)
    lengths = np.concatenate((starts[1:], [len(matches.passages)])) - starts
    shares: Floats = (scores / highest(scores)).repeat(lengths)
    return shares
