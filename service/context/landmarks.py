"""Finds what is most worth keeping of a tool's output: its identifiers, errors, outliers and exit status."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from service.context.text_cache import TextCache
from service.conversation.frozen import frozen

MAX_IDENTIFIERS = 300
"""Of one text. More would fill the largest record of folded steps on their own."""
MAX_ERROR_LINES = 40
ERROR_LINE_CHARS = 200
"""Holds an exception's type and message, and not a whole line of minified output."""

_MIN_ALIKE = 10
"""So many lines or JSON objects that differ only in their numbers make a pattern."""
_OUTLIER_PART = 8
"""The others are outliers if they are no more than one part in so many of all."""
_SCAN_CHARS = 200_000
"""Text is scanned in pieces of this size, so that a huge one does not hold the interpreter's lock for long."""
_MAX_DISTINCT_WORDS = 20_000
"""No more pieces are scanned for identifiers past this many words: a dump of unique ids has no best ones."""
_IDENTIFIER_CHARS = range(4, 161)
"""Shorter is a word or a number, longer is encoded data."""

_WORD = re.compile(r"https?://[\w./%?=&#:~+-]+|[a-zA-Z0-9_./@+-]{4,}+", re.ASCII)
_IS_IDENTIFIER = re.compile(r"\d{5}|\d-\d+-\d|[A-Za-z].*\d|\d.*[A-Za-z]|[_/@]|[A-Za-z][A-Z]|[A-Za-z]\.[A-Za-z]").search
_JSON_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[^/])")
_TIME_OF_DAY = re.compile(r"T\d\d(?=:\d\d)")
_LINE, _FLAT_OBJECT = re.compile(r"[^\n]+"), re.compile(r"\{[^{}]*+\}")
_DIGITS = re.compile(r"\d\d*")  # A leading class lets the search skip ahead, which `\d+` does not.
_ERROR = re.compile(
    r"(?:rror|xception|atal|anic|ailed|ailure)[\w\[\]]{0,12}\"?: *(?!null|false|\"\"|0\b)\S|ERROR|FAIL|FATAL|CRITICAL"
    r"|[Nn]o such file|ot found|ermission denied|imed out|egmentation fault|错误|失败|异常"
)
_EXIT_STATUS = re.compile(r"(?:exit(?:ed with)?|return)[ _]?(?:code|status)\W{0,3}?(-?\d{1,3})\b", re.IGNORECASE)
_STATUS_CHARS = 200
"""A tool reports its exit status within this many characters of its output's start or end."""


@frozen
class Landmarks:
    identifiers: tuple[str, ...]
    """Names, paths, codes and addresses that a later call could not guess, the most telling first."""
    errors: tuple[tuple[int, int], ...]
    """The spans of lines that report an error, in order. Lines that differ only in their numbers count once."""
    outliers: tuple[tuple[int, int], ...]
    """The spans of the few lines or JSON objects that stand out from many that are alike."""
    exit_status: int | None


_CACHE: TextCache[Landmarks] = TextCache(
    lambda found: 80 * (len(found.identifiers) + len(found.errors + found.outliers))
)


def landmarks_of(text: str) -> Landmarks:
    return _CACHE.get(
        hash(text), lambda: Landmarks(identifiers_in(text), _errors(text), _outliers(text), _exit_status(text))
    )


def looks_like_json(text: str) -> bool:
    return text[:_STATUS_CHARS].lstrip().startswith(("{", "["))


def identifiers_in(text: str) -> tuple[str, ...]:
    """Each pattern takes its turn, so that one serial number is not lost among a thousand timestamps."""
    counts: Counter[str] = Counter()
    for start, end in _pieces(text):
        piece = _TIME_OF_DAY.sub(" ", text[start:end])
        counts.update(_WORD.findall(_JSON_ESCAPE.sub(" ", piece) if looks_like_json(text) else piece))
        if len(counts) > _MAX_DISTINCT_WORDS:
            break
    seen: dict[str, int] = {}
    turns: dict[str, int] = {}
    words = [word for word in counts if not (word.isalpha() and word[1:].islower())]  # Most are plain words.
    for word in sorted(words, key=counts.__getitem__, reverse=True):
        name = word.rstrip(".-+:").lstrip("+")
        if len(name) in _IDENTIFIER_CHARS and name not in turns and _IS_IDENTIFIER(name):
            pattern = _DIGITS.sub("0", name)
            seen[pattern] = earlier = seen.get(pattern, -1) + 1
            turns[name] = earlier.bit_length()
    return tuple(sorted(turns, key=turns.__getitem__)[:MAX_IDENTIFIERS])


def _errors(text: str) -> tuple[tuple[int, int], ...]:
    lines: dict[str, tuple[int, int]] = {}
    for position, limit in _pieces(text):
        while found := _ERROR.search(text, position, limit):
            earliest = max(position, found.start() - ERROR_LINE_CHARS // 2)
            start = max(text.rfind("\n", earliest, found.start()) + 1, earliest)
            newline = text.find("\n", found.end(), start + ERROR_LINE_CHARS)
            position = newline if newline >= 0 else min(start + ERROR_LINE_CHARS, len(text))
            lines.setdefault(_DIGITS.sub("0", text[start:position]), (start, position))
    spans, half = tuple(lines.values()), MAX_ERROR_LINES // 2
    return spans if len(spans) <= MAX_ERROR_LINES else spans[:half] + spans[-half:]


def _outliers(text: str) -> tuple[tuple[int, int], ...]:
    unit = _FLAT_OBJECT if looks_like_json(text) else _LINE
    shapes: list[str] = []
    counts: Counter[str] = Counter()
    for start, end in _pieces(text):
        counts.update(more := unit.findall(_DIGITS.sub("0", text[start:end])))
        shapes += more
        if len(counts) > _MAX_DISTINCT_WORDS:
            return ()
    if not 0 < sum([count for count in counts.values() if count < _MIN_ALIKE]) * _OUTLIER_PART <= len(shapes):
        return ()
    spans = (found.span() for start, end in _pieces(text) for found in unit.finditer(text, start, end))
    rare = (span for span, shape in zip(spans, shapes, strict=True) if counts[shape] < _MIN_ALIKE)
    return tuple((start, min(end, start + ERROR_LINE_CHARS)) for start, end in islice(rare, MAX_ERROR_LINES))


def _exit_status(text: str) -> int | None:
    found = _EXIT_STATUS.search(text[:_STATUS_CHARS]) or _EXIT_STATUS.search(text[-_STATUS_CHARS:])
    return int(found[1]) if found else None


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    """Ranges that end at a line's end or else a space, where there is one."""
    start = 0
    while start < len(text):
        end = start + _SCAN_CHARS
        if end < len(text):
            end = text.rfind("\n", start, end) + 1 or text.rfind(" ", start, end) + 1 or end
        yield start, end
        start = end
