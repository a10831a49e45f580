"""Updates: later statements of the user's that seem to change what a quoted one says. They are quoted with it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from service.conversation.messages import Passage
from service.recall.cues import Cue
from service.recall.index import Index
from service.recall.passages import Hit, Trait
from service.search.terms import terms_of

_USER, _USER_ASKS = Trait.FROM_USER.value, Trait.FROM_USER | Cue.QUESTION
_LONGEST_FACT = 100
"""Tokens. Longer passages share words with too many others for that to mean anything."""
_MOST_HOLDERS = 8
"""Passages. A term in more than these says nothing of which belong together."""
_RARE = 4
"""Passages. A term in no more than these ties them together by itself."""
_RESTATED = 0.5
"""The part of a statement's rarer terms that a later one repeats if it says it again, perhaps with a new value."""


def find_updates(index: Index, passages: Sequence[Passage]) -> dict[int, Hit]:
    """By place in `passages`: the newest statement that restates it, or shares a rare term and speaks of a change."""
    stated = {
        place: _terms(each)
        for place, each in enumerate(passages)
        if each.tokens <= _LONGEST_FACT and each.message.role == "user"
    }
    if not stated:
        return {}
    terms = sorted(set().union(*stated.values()))
    counts = dict(zip(terms, index.frequencies(terms), strict=True))
    if not (shared := [term for term in terms if 1 < counts[term] <= _MOST_HOLDERS]):
        return {}
    found = index.newest_postings(np.array(shared), _MOST_HOLDERS)
    numbers = sorted(set(found.passage.tolist()))
    rows, row_of = index.rows(np.array(numbers)), {number: row for row, number in enumerate(numbers)}
    traits = rows.traits.tolist()
    holders = defaultdict(list)
    for term, number in zip(found.term.tolist(), found.passage.tolist(), strict=True):
        if traits[row := row_of[number]] & _USER_ASKS == _USER:
            holders[shared[term]].append(row)

    written = list(zip(rows.minute.tolist(), rows.seq.tolist(), strict=True))
    updates = {}
    for place, own in stated.items():
        message = passages[place].message
        when = (int(message.created_at.timestamp() // 60), message.seq)
        overlap: dict[int, list[int]] = defaultdict(list)
        for term in own:
            for row in holders.get(term, ()):
                if written[row] > when:
                    overlap[row].append(counts[term])
        telling = sum([counts[term] <= _MOST_HOLDERS for term in own])
        later = [
            row
            for row, held in overlap.items()
            if (len(held) > 1 and len(held) >= _RESTATED * telling) or (traits[row] & Cue.CHANGE and min(held) <= _RARE)
        ]
        if later:
            row = max(later, key=written.__getitem__)
            start, end = int(rows.statement_start[row]), int(rows.statement_end[row])
            tokens = int(rows.tokens[row]) * (end - start) // int(rows.end[row] - rows.start[row]) + 1
            if tokens <= _LONGEST_FACT:
                updates[place] = Hit(int(rows.owner[row]), int(rows.seq[row]), start, end, tokens)
    return updates


def _terms(passage: Passage) -> tuple[int, ...]:
    if passage.terms is None:
        passage.terms = tuple(set(terms_of(passage.words)))
    return passage.terms
