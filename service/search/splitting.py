"""Where a long text is cut into passages."""

_BREAKS = (("\n\n",), ("\n",), (". ", "! ", "? ", "。", "！", "？"), ("; ", ", ", "；", "，", "、"), (" ",))


def size_of(text: str) -> int:
    """UTF-8 bytes, which follow tokens far more evenly across scripts than characters do."""
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def head(text: str, most_bytes: int) -> str:
    return text[:most_bytes].encode(errors="replace")[:most_bytes].decode(errors="ignore")


def split(text: str, most_bytes: int) -> list[tuple[int, int]]:
    """Ranges that tile `text`, each ending at the strongest break in its second half."""
    ranges, start = [], 0
    while start < len(text):
        end = start + max(len(head(text[start : start + most_bytes], most_bytes)), 1)
        if end < len(text):
            end = _last_break(text, (start + end) // 2, end)
        ranges.append((start, end))
        start = end
    return ranges


def _last_break(text: str, low: int, high: int) -> int:
    for marks in _BREAKS:
        if ends := [at + len(mark) for mark in marks if (at := text.rfind(mark, low, high)) >= 0]:
            return max(ends)
    return high
