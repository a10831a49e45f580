"""Shortens prose and logs to a number of characters. Each cut leaves a mark that names its message."""

from collections.abc import Iterable

from service.context.landmarks import landmarks_of
from service.conversation.frozen import frozen

Spans = tuple[tuple[int, int], ...]

_ERROR_SHARE = 0.3
_IDENTIFIER_SHARE = 0.3
"""The most of a log's excerpt that its notable lines, and the identifiers from its middle, may take."""


@frozen
class Excerpt:
    text: str
    spans: Spans
    """The characters of the original that it quotes."""


def prose_excerpt(text: str, chars: int, seq: int) -> Excerpt:
    """The start and the end, since a question or an instruction often closes a long message."""
    if len(text) <= chars:
        return Excerpt(text, ((0, len(text)),) if text else ())
    return _around(text, chars - chars // 2, len(text) - chars // 2, seq)


def log_excerpt(text: str, chars: int, seq: int) -> Excerpt:
    """The first and last lines, with the error lines, outliers and identifiers that stood between them."""
    if len(text) <= chars:
        return prose_excerpt(text, chars, seq)
    found = landmarks_of(text)
    least = int(chars * (1 - _ERROR_SHARE - _IDENTIFIER_SHARE)) // 2
    lines, room = list[tuple[int, int]](), chars * _ERROR_SHARE
    for start, end in (*_ends_first(found.errors), *found.outliers):
        is_new = end > least and start < len(text) - least and all(end <= low or start >= high for low, high in lines)
        if is_new and end - start <= (room if lines else chars - 2 * least):
            lines.append((start, end))
            room -= end - start
    chars -= sum(end - start for start, end in lines)
    quoted = "\n".join([text[:least], *(text[start:end] for start, end in lines), text[len(text) - least :]])
    names = missing_identifiers(found.identifiers, quoted, min(int(chars * _IDENTIFIER_SHARE), chars - 2 * least))
    side = (chars - sum(map(len, names)) - len(names)) // 2
    head = _line_edge(text.rfind("\n", side // 2, side), side)
    tail = _line_edge(text.find("\n", len(text) - side, len(text) - side // 2), len(text) - side - 1) + 1
    lines = sorted((max(start, head), min(end, tail)) for start, end in lines if end > head and start < tail)
    names = missing_identifiers(names, f"{text[:head]}\n{text[tail:]}", chars)
    notes = ["notable lines there:", *(text[start:end] for start, end in lines)] if lines else []
    notes += [f"identifiers there: {' '.join(names)}"] if names else []
    return _around(text, head, tail, seq, "".join(f"\n{note}" for note in notes), tuple(lines))


def missing_identifiers(identifiers: Iterable[str], shown: str, chars: int) -> list[str]:
    """Those that `shown` lacks, in order, as far as they fit in `chars`."""
    names = []
    for name in identifiers:
        if len(name) < chars and name not in shown:
            names.append(name)
            chars -= len(name) + 1
    return names


def _around(text: str, head: int, tail: int, seq: int, notes: str = "", quoted: Spans = ()) -> Excerpt:
    mark = f"[clipped: characters {head}-{tail} of message {seq}{notes}]"
    spans = tuple(span for span in ((0, head), *quoted, (tail, len(text))) if span[0] < span[1])
    return Excerpt("\n".join(filter(None, (text[:head], mark, text[tail:]))), spans)


def _line_edge(newline: int, otherwise: int) -> int:
    return newline if newline >= 0 else otherwise


def _ends_first(spans: Spans) -> Spans:
    """The last error is usually the verdict, and the first its cause."""
    return spans[-1:] + spans[:-1]


def fair_cap(sizes: list[int], room: int) -> int:
    """The largest cap under which `sizes` add up to no more than `room`, so that only the largest are cut."""
    cap = room
    for index, size in enumerate(sorted(sizes)):
        cap = room // (len(sizes) - index)
        if size > cap:
            break
        room -= size
    return cap
