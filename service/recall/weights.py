"""The fitted weights of recall's signals, in log odds. `python -m benchmarks.fit_recall` prints them."""

RANKING = {
    "question": (-1.55, -2.39, -0.97),
    "number": (0.78, 1.23, 0.4),
    "self": (0.61, 0.37, 0.46),
    "limit": (1.38, 0.36, 0.03),
    "change": (0.48, -0.34, -0.1),
    "time": (-0.65, -0.17, 0.35),
    "request": (-2.04, -1.5, -0.21),
    "person": (1.54, -0.85, 0.12),
    "asks": (-1.7, -0.01, -0.45),
    "name": (-0.28, 0.58, 0.55),
    "piece": (-1.25, -1.91, -0.57),
    "long_from_person": (-1.09, -1.05, -0.07),
    "long_from_others": (-2.42, -2.05, -1.42),
    "short": (-0.88, -0.54, 0.36),
    "answers_question": (0.4, 1.05, 0.33),
    "after_pause": (0.55, 1.47, 0.75),
    "bm25": (1.51, -0.13, -0.26),
    "nearby": (1.01, 1.77, 3.21),
    "any_term": (0.78, 1.43, 0.41),
    "person_bm25": (0.59, 1.58, 0.77),
    "follows_own_match": (0.51, 0.84, 0.42),
    "thread": (0.86, 0.89, 1.49),
    "topic": (1.0, 2.47, 1.57),
    "answers_match": (2.59, 0.93, 0.62),
    "time_when_asked": (1.05, 1.31, 1.59),
    "named_period": (1.61, 1.0, 3.2),
    "named_speaker": (1.74, 0.65, 2.46),
    "person_when_about_self": (0.77, 0.96, 0.52),
    "assistant_when_about_it": (1.84, 1.87, 0.41),
    "long_when_ordered": (1.62, 0.09, -0.03),
    "meaning": (0.84, 0.1, 0.28),
    "meaning_nearby": (-0.62, 0.43, 0.48),
}
"""That a passage is the one needed; see `priors.passage_signals` and `ranking.query_signals`. The three weights are for
an ordinary turn, a question about the past, and such a question that names one of the speakers."""

KEEPING = {
    "question": -2.04,
    "number": 1.25,
    "self": 0.58,
    "limit": 0.78,
    "change": -0.08,
    "time": 0.47,
    "request": -1.1,
    "asks": -0.67,
    "name": 0.23,
    "piece": -1.58,
    "terms": -0.31,
}
"""That a statement of the user's will be needed by some later turn; see `kept.signals`."""

NEED = {
    "bias": -2.08,
    "match": 1.03,
    "coverage": 0.13,
    "rarest": -0.45,
    "question": 2.51,
    "asks_fact": 1.54,
    "past_talk": 3.03,
    "points_back": -1.94,
    "about_self": 0.24,
    "request": -2.22,
    "named_speaker": 1.51,
    "named_period": 0.32,
    "length": -1.61,
}
"""That a turn asks about the past, and so is worth a wide search; see `selection.need_signals`."""
