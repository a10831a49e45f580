"""Guards against wrong hits: differences between two questions that change the answer, unseen by embeddings."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations, pairwise
from typing import Literal

from service.cache import lexicon
from service.cache.analysis import Analysis, canonical

Conflict = Literal["number", "name", "negation", "opposite", "direction"]


def _contrast_sides() -> dict[str, set[tuple[int, int]]]:
    """For each word, its groups of alternatives and its side in each."""
    found = defaultdict(set)
    for group, sides in enumerate(lexicon.CONTRASTS):
        for side, members in enumerate(sides):
            for member in members.split("+"):
                found[canonical(member) if member.isascii() else member].add((group, side))
    return found


_SIDES = _contrast_sides()
_RELATIONS = {canonical(word): group[0] for group in lexicon.RELATIONS for word in group}
_DETERMINERS = frozenset({"a", "an", "the", "my", "your", "our", "this", "that", "的"})
_PERSONS = frozenset({"i", "you", "我", "你"})


def conflict(one: Analysis, other: Analysis) -> Conflict | None:
    only_one, only_other = set(one.words) - set(other.words), set(other.words) - set(one.words)
    if one.literals != other.literals or _units(one) & only_one or _units(other) & only_other:
        return "number"
    if any(other.symbols.get(word, typed) != typed for word, typed in one.symbols.items()):
        return "name"
    if one.names & only_one or other.names & only_other:
        return "name"
    if len(one.negated) != len(other.negated) or (_affirms(one, other) and _affirms(other, one)):
        return "negation"
    if _contrasted(only_one, only_other) or _prefixed(only_one & one.content, only_other & other.content):
        return "opposite"
    if _roles_differ(one, other) or _marks_differ(one, other, lexicon.OWNERS) or _swapped(one, other):
        return "direction"
    return None


def fillers_differ(one: Analysis, other: Analysis) -> bool:
    """Whether two questions with the same content words differ by their fillers: "can I" and "must I"."""
    return len({one.mood, other.mood} - {None}) == 2 or _marks_differ(one, other, _RELATIONS)


def _units(question: Analysis) -> set[str]:
    """Words that belong to the number before them: 5 km, 9 pm, 15 pro."""
    return {
        word for before, word in pairwise(question.words) if before in question.literals and word in question.content
    }


def _affirms(one: Analysis, other: Analysis) -> bool:
    """Whether one affirms what the other denies."""
    return bool(one.content.intersection(other.negated).difference(one.negated))


def _contrasted(these: set[str], those: set[str]) -> bool:
    ours, theirs = _sides(these), _sides(those)
    groups = {group for group, _ in ours} & {group for group, _ in theirs}
    return any(group in groups for group, _ in ours ^ theirs)


def _sides(words: set[str]) -> set[tuple[int, int]]:
    """The sides that the words take in `CONTRASTS`. In Chinese single characters do: 转入 and 转出."""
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


def _roles_differ(one: Analysis, other: Analysis) -> bool:
    """Whether something is the source in one question, and the target in the other."""
    (our_sources, our_targets), (their_sources, their_targets) = _roles(one), _roles(other)
    return bool(
        (our_sources - our_targets) & (their_targets - their_sources)
        or (our_targets - our_sources) & (their_sources - their_targets)
    )


def _roles(question: Analysis) -> tuple[set[str], set[str]]:
    pairs = list(pairwise(word for word in question.words if word not in _DETERMINERS))
    return (
        {word for mark, word in pairs if mark in lexicon.SOURCE_MARKS},
        {word for mark, word in pairs if mark in lexicon.TARGET_MARKS},
    )


def _marks_differ(one: Analysis, other: Analysis, kinds: Mapping[str, str]) -> bool:
    """Whether one word follows marks of two kinds: my number, and your number."""
    ours, theirs = _marked(one, kinds), _marked(other, kinds)
    return any(theirs.get(word, kind) != kind for word, kind in ours.items())


def _marked(question: Analysis, kinds: Mapping[str, str]) -> dict[str, str]:
    pairs = pairwise(word for word in question.words if word in kinds or word not in _DETERMINERS)
    return {word: kinds[mark] for mark, word in pairs if mark in kinds and word in question.content}


def _swapped(one: Analysis, other: Analysis) -> bool:
    """Whether two words have changed places: A to B and B to A, A owes B and B owes A."""
    ours, theirs = _in_common(one, other), _in_common(other, one)
    if [word for word in ours if word in one.names] != [word for word in theirs if word in one.names]:
        return True
    place = {word: at for at, word in enumerate(theirs)}
    meaningful = [(at, word) for at, word in enumerate(ours) if word in one.content or word in _PERSONS]
    swaps = [
        (first, second, end - start)
        for (start, first), (end, second) in combinations(meaningful, 2)
        if place[first] - place[second] == end - start
        and ours[start + 1 : end] == theirs[place[second] + 1 : place[first]]
    ]
    if one.content != other.content:
        return any(apart > 1 for _, _, apart in swaps)
    # "Card PIN" is "PIN for a card": there the words touch in one question and not in the other.
    touching, touching_back = set(pairwise(one.words)), set(pairwise(reversed(other.words)))
    return any(apart > 1 or ((*pair,) in touching) == ((*pair,) in touching_back) for *pair, apart in swaps)


def _in_common(one: Analysis, other: Analysis) -> list[str]:
    shared = set(other.words) - _DETERMINERS
    return [word for word in dict.fromkeys(one.words) if word in shared]
