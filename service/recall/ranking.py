"""The chance that each passage is the one a turn needs: a softmax over weighted signals."""

from collections.abc import Mapping

import numpy as np

from service.recall.cues import Cue
from service.recall.index import Ids
from service.recall.matching import Floats, Matches
from service.recall.passages import Ints, Rows, Trait
from service.recall.query import Query
from service.recall.weights import RANKING

Signals = dict[str, Floats]

_TRAITS = {cue.name.lower(): cue.value for cue in Cue} | {
    "person": Trait.FROM_PERSON.value,
    "asks": Trait.ASKS.value,
    "name": Trait.HAS_NAME.value,
    "piece": Trait.IS_PIECE.value,
}
_TRAIT_BITS = np.array(list(_TRAITS.values()), np.int32)[:, None]

_LONG_TOKENS, _SHORT_TOKENS = 80, 30
"""Length counts as a signal above the first, and brevity below the second."""
_PAUSE_MINUTES = 30
"""A silence after which talk starts afresh."""
_TOPIC_PASSAGES = 32
"""Talk without a pause is taken to change its topic this often."""
_THREAD_FADE = 0.9
"""What is left of a term's strength one passage later."""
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
    odds = np.empty((3, len(nearby)), np.float32)
    ordinary, about_past, about_speaker = weighted(signals(matches, query, nearby, meaning), RANKING)
    odds[0], odds[1] = about_speaker if query.speakers else about_past, ordinary
    odds[2] = matches.bm25 if meaning is None else matches.bm25 + meaning
    odds += matches.passages * np.float32(_NEWEST_BONUS / (matches.passages[-1] + 1))
    odds -= odds.max(axis=1, keepdims=True)
    np.exp(odds, out=odds)
    past = (1 - _PLAIN_SHARE) * min(need / _SURE_NEED, 1)
    mix = np.array([past, 1 - _PLAIN_SHARE - past, _PLAIN_SHARE], np.float32)
    mixed: Floats = (mix / odds.sum(axis=1)) @ odds
    return mixed


def weighted(signals: Signals, weights: Mapping[str, float | tuple[float, ...]]) -> Floats:
    """The weighted sum for each passage; a row of sums for each weight, where a signal has several."""
    factors = np.array([weights[name] for name in signals], np.float32)
    total: Floats = factors.T @ np.array([*signals.values()], np.float32)
    return total


def signals(matches: Matches, query: Query, nearby: Floats, meaning: Floats | None) -> Signals:
    """One value a passage for each signal that applies. `meaning` is similarity, in standard deviations."""
    rows = matches.rows
    found = trait_signals(rows.traits)
    person, others = found["person"], 1 - found["person"]
    size = np.log(rows.tokens, dtype=np.float32)
    long = np.maximum(size - np.float32(np.log(_LONG_TOKENS)), 0)
    since_pause, topics = _pauses(matches.passages, rows)
    found["long_from_person"], found["long_from_others"] = long * person, long * others
    found["short"] = np.minimum(size - np.float32(np.log(_SHORT_TOKENS)), 0)
    found["answers_question"] = _shifted(found["asks"] * person, 1) * person
    found["after_pause"] = np.divide(2, 2 + since_pause, dtype=np.float32)
    if best := float(nearby.max()):
        scale = (10 * best) ** -0.5  # A rarer match makes the ranking sharper, though less than in proportion.
        found["bm25"], found["nearby"] = matches.bm25 * scale, nearby * scale
        found["any_term"], found["person_bm25"] = np.sign(matches.bm25), found["bm25"] * person
        found["follows_own_match"] = _shifted(found["bm25"], 2)
        found["thread"] = (matches.idf * scale) @ _thread_strength(matches.strength)
        found["topic"] = _topic_match(matches.strength, topics)
        found["answers_match"] = _shifted(found["person_bm25"], 1) * others
    if meaning is not None:
        found["meaning"], found["meaning_nearby"] = meaning, np.convolve(meaning, _MEANING_FADE)[6:-6]
    if query.is_about_assistant:
        found["assistant_when_about_it"] = others
    elif query.is_about_self:
        found["person_when_about_self"] = person
    if not query.is_question:
        found["long_when_ordered"] = long
    if query.asks_when:
        found["time_when_asked"] = found["time"]
    if len(query.speakers) == 1:
        found["named_speaker"] = (rows.speaker == min(query.speakers)).astype(np.float32)
    if query.periods:
        found["named_period"] = (np.searchsorted(query.periods, rows.minute, "right") & 1).astype(np.float32)
    return found


def trait_signals(traits: Ints) -> Signals:
    return dict(zip(_TRAITS, ((traits & _TRAIT_BITS) > 0).astype(np.float32), strict=True))


def nearby_match(matches: Matches) -> Floats:
    """BM25 in which a term also counts, less, for the passages around it; fully for the answer to a question."""
    own = matches.strength
    near, half = own.copy(), own * 0.5
    asks = (matches.rows.traits[:-1] & Trait.ASKS.value) > 0
    np.maximum(near[:, 1:], np.where(asks, own[:, :-1], half[:, :-1]), out=near[:, 1:])
    np.maximum(near[:, 2:], own[:, :-2] * 0.7, out=near[:, 2:])  # The same speaker goes on.
    np.maximum(near[:, :-1], half[:, 1:], out=near[:, :-1])
    np.maximum(near[:, :-2], half[:, 2:], out=near[:, :-2])
    return matches.idf @ near


def _shifted(values: Floats, places: int) -> Floats:
    """For each passage, the value of the one so many places before it."""
    shifted = np.zeros_like(values)
    shifted[places:] = values[:-places]
    return shifted


def _pauses(passages: Ids, rows: Rows) -> tuple[Ids, Ids]:
    """How many passages ago the last pause was, and the places where topics start: at pauses, then at intervals."""
    pauses = np.abs(rows.minute[1:] - rows.minute[:-1]) > _PAUSE_MINUTES
    jumps = passages[1:] - passages[:-1] > 1
    opened = np.zeros_like(passages)
    opened[1:] = passages[1:] * (pauses & ~jumps)
    since_pause = passages - np.maximum.accumulate(opened)
    starts = since_pause % _TOPIC_PASSAGES == 0
    starts[1:] |= jumps
    starts[0] = True
    return since_pause, starts.nonzero()[0]


def _thread_strength(strength: Floats) -> Floats:
    """Each term's strength, fading over the passages after it: a subject is spoken of for a while without its name."""
    lasting = strength.copy()
    for step in (1, 2, 4, 8):
        np.maximum(lasting[:, step:], lasting[:, :-step] * _THREAD_FADE**step, out=lasting[:, step:])
    return lasting


def _topic_match(strength: Floats, starts: Ids) -> Floats:
    """BM25 of each passage's topic among the topics, as a share of the best."""
    uses = np.add.reduceat(strength, starts, axis=1)
    idf = np.log((len(starts) + 1) / ((uses > 0).sum(axis=1) + 0.5), dtype=np.float32)
    scores = idf @ (uses / (uses + 1.5))
    lengths = np.concatenate((starts[1:], [strength.shape[1]])) - starts
    shares: Floats = (scores / scores.max()).repeat(lengths)
    return shares
