"""The fitted weights of recall's signals, in log odds. `python -m benchmarks.fit_recall` prints them."""

RANKING = {
    "bm25": 0.65,
    "nearby": 2.69,
    "thread": 1.28,
    "topic": 1.61,
    "answers_match": 1.36,
    "person": 0.62,
    "long_from_person": -0.68,
    "long_from_others": -2.45,
    "short": -0.79,
    "after_pause": 0.92,
    "asks": -0.86,
    "piece": -1.4,
    "question": -1.87,
    "number": 1.03,
    "self": 0.72,
    "limit": 0.75,
    "change": 0.23,
    "time": 0.22,
    "request": -1.25,
    "person_when_about_self": 0.66,
    "assistant_when_about_it": 1.54,
    "long_when_ordered": 1.06,
    "named_speaker": 2.45,
    "named_period": 2.75,
    "meaning": 0.5,
    "meaning_nearby": 0.6,
}
"""That a passage is the one that a turn needs; see `ranking.signals`."""

KEEPING = {
    "question": -2.5,
    "number": 0.7,
    "self": 1.0,
    "limit": 1.2,
    "change": 0.7,
    "time": 0.5,
    "request": -1.2,
    "asks": -0.8,
    "piece": -1.4,
    "terms": 0.3,
    "reply_length": -0.3,
}
"""That a statement of the user's will be needed by some later turn; see `kept.signals`."""

NEED = {
    "bias": -5.0,
    "match": 2.0,
    "coverage": 1.0,
    "question": 1.0,
    "looks_back": 3.0,
    "about_self": 0.5,
    "named_speaker": 3.0,
    "named_period": 1.0,
    "length": -0.5,
}
"""That a turn asks about the past, and so is worth a wide search; see `selection.need_signals`."""
