"""Differences between two questions that embeddings barely see, and that change the answer."""

from collections import defaultdict
from itertools import combinations, pairwise
from typing import Literal

from service.cache import lexicon
from service.cache.reading import Reading, stem

Conflict = Literal["number", "name", "negation", "opposite", "direction"]

_SIDES: dict[str, set[tuple[int, int]]] = defaultdict(set)
for _group, _sides in enumerate(lexicon.CONTRASTS):
    for _side, _members in enumerate(_sides):
        for _member in _members.split("+"):
            _SIDES[stem(_member) if _member.isascii() else _member].add((_group, _side))

_DETERMINERS = frozenset({"a", "an", "the", "my", "your", "our", "this", "that", "的"})
_PERSONS = frozenset({"i", "you", "我", "你"})


def conflict(one: Reading, other: Reading) -> Conflict | None:
    if one.literals != other.literals:
        return "number"
    only_one, only_other = set(one.words) - set(other.words), set(other.words) - set(one.words)
    if one.names & only_one or other.names & only_other:
        return "name"
    if one.negations != other.negations:
        return "negation"
    if _contrasted(only_one, only_other) or _prefixed(only_one & one.content, only_other & other.content):
        return "opposite"
    if _roles_differ(one, other) or _owners_differ(one, other) or _swapped(one, other):
        return "direction"
    return None


def _contrasted(these: set[str], those: set[str]) -> bool:
    ours, theirs = _sides(these), _sides(those)
    return not {group for group, _ in ours - theirs}.isdisjoint(group for group, _ in theirs - ours)


def _sides(words: set[str]) -> set[tuple[int, int]]:
    """Chinese builds opposites from single characters: 转入 and 转出, 升级 and 降级."""
    return {side for word in words for part in ((word,) if word.isascii() else word) for side in _SIDES.get(part, ())}


def _prefixed(these: set[str], those: set[str]) -> bool:
    ours, theirs = _roots(these), _roots(those)
    return bool(ours & theirs or ours & those or these & theirs)


def _roots(words: set[str]) -> set[str]:
    return {
        word.removeprefix(prefix)
        for word in words
        if word.startswith(lexicon.OPPOSING_PREFIXES)
        for prefix in lexicon.OPPOSING_PREFIXES
        if word.startswith(prefix) and len(word) - len(prefix) >= 3
    }


def _roles_differ(one: Reading, other: Reading) -> bool:
    """Something is the source in one question, and the target in the other."""
    (our_sources, our_targets), (their_sources, their_targets) = _roles(one), _roles(other)
    return bool(
        (our_sources - our_targets) & (their_targets - their_sources)
        or (our_targets - our_sources) & (their_sources - their_targets)
    )


def _roles(reading: Reading) -> tuple[set[str], set[str]]:
    pairs = list(pairwise(word for word in reading.words if word not in _DETERMINERS))
    return (
        {word for mark, word in pairs if mark in lexicon.SOURCE_MARKS},
        {word for mark, word in pairs if mark in lexicon.TARGET_MARKS},
    )


def _owners_differ(one: Reading, other: Reading) -> bool:
    """My number, and your number."""
    ours, theirs = _owners(one), _owners(other)
    return any(theirs.get(thing, owner) != owner for thing, owner in ours.items())


def _owners(reading: Reading) -> dict[str, str]:
    pairs = pairwise(word for word in reading.words if word != "的")
    return {thing: lexicon.OWNERS[word] for word, thing in pairs if word in lexicon.OWNERS and thing in reading.content}


def _swapped(one: Reading, other: Reading) -> bool:
    """Two words have changed places: A to B and B to A, A owes B and B owes A."""
    ours, theirs = _in_common(one, other), _in_common(other, one)
    if [word for word in ours if word in one.names] != [word for word in theirs if word in one.names]:
        return True
    place = {word: at for at, word in enumerate(theirs)}
    meaningful = [(at, word) for at, word in enumerate(ours) if word in one.content or word in _PERSONS]
    # Neighbours trade places in many a paraphrase, so they count only if nothing else has changed.
    least_apart = 1 if set(one.words) == set(other.words) else 2
    return any(
        place[first] - place[second] == end - start >= least_apart
        and ours[start + 1 : end] == theirs[place[second] + 1 : place[first]]
        for (start, first), (end, second) in combinations(meaningful, 2)
    )


def _in_common(one: Reading, other: Reading) -> list[str]:
    shared = set(other.words) - _DETERMINERS
    return [word for word in dict.fromkeys(one.words) if word in shared]
