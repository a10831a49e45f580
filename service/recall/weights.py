"""The fitted weights of recall's signals, in log odds. `python -m benchmarks.fit_recall` prints them."""

RANKING = {
    "question": (-1.22, -2.25, -0.89),
    "number": (0.78, 1.59, 0.38),
    "self": (0.55, 0.52, 0.46),
    "limit": (1.46, 0.4, 0.03),
    "change": (0.68, -0.65, -0.1),
    "time": (-0.83, -0.59, 0.36),
    "request": (-2.08, -1.71, -0.2),
    "person": (1.63, -1.31, 0.1),
    "asks": (-2.34, -0.23, -0.47),
    "name": (-0.36, 0.79, 0.57),
    "piece": (-1.17, -1.75, -0.41),
    "long_from_person": (-1.21, -1.02, 0.09),
    "long_from_others": (-2.71, -2.45, -1.39),
    "short": (-0.78, -0.53, 0.37),
    "answers_question": (0.37, 1.13, 0.32),
    "after_pause": (0.3, 1.26, 0.7),
    "bm25": (1.51, -0.4, -0.32),
    "nearby": (0.86, 1.3, 3.23),
    "any_term": (0.75, 1.35, 0.38),
    "person_bm25": (0.74, 2.17, 0.82),
    "follows_own_match": (0.78, 1.12, 0.43),
    "thread": (0.99, 1.83, 1.55),
    "topic": (0.81, 2.5, 1.54),
    "answers_match": (2.86, 0.89, 0.74),
    "time_when_asked": (1.05, 1.91, 1.61),
    "named_period": (1.79, 1.22, 3.22),
    "named_speaker": (1.82, 0.84, 2.46),
    "person_when_about_self": (0.78, 0.71, 0.36),
    "assistant_when_about_it": (1.35, 1.57, 0.28),
    "long_when_ordered": (1.77, 0.1, -0.06),
    "meaning": (0.5, 0.5, 0.5),
    "meaning_nearby": (0.6, 0.6, 0.6),
}
"""That a passage is the one needed; see `ranking.signals`. The three weights are for an ordinary turn, a question about
the past, and such a question that names one of the speakers."""

KEEPING = {
    "question": -1.76,
    "number": 1.08,
    "self": 0.39,
    "limit": 0.98,
    "change": -0.13,
    "time": 0.2,
    "request": -1.42,
    "asks": -1.26,
    "name": 0.1,
    "piece": -1.12,
    "terms": -0.3,
}
"""That a statement of the user's will be needed by some later turn; see `kept.signals`."""

NEED = {
    "bias": -2.4,
    "match": 1.2,
    "coverage": 0.2,
    "rarest": -0.54,
    "question": 2.36,
    "asks_fact": 1.48,
    "past_talk": 3.2,
    "points_back": -2.25,
    "about_self": -0.46,
    "request": -2.29,
    "named_speaker": 1.74,
    "named_period": 0.5,
    "length": -1.25,
}
"""That a turn asks about the past, and so is worth a wide search; see `selection.need_signals`."""
