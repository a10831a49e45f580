"""Sets of seqs, held as sorted inclusive `[first, last]` pairs."""

from collections.abc import Iterable

Ranges = list[list[int]]


def holds(ranges: Ranges, seq: int) -> bool:
    return any(first <= seq <= last for first, last in ranges)


def ranges_of(seqs: Iterable[int]) -> Ranges:
    return union([[seq, seq] for seq in seqs])


def union(ranges: Ranges) -> Ranges:
    """The same seqs, from pairs that may overlap and come in any order."""
    joined: Ranges = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1] + 1:
            joined[-1][1] = max(joined[-1][1], last)
        else:
            joined.append([first, last])
    return joined


def without(ranges: Ranges, holes: Ranges) -> Ranges:
    left: Ranges = []
    for first, last in ranges:
        start = first
        for hole_first, hole_last in holes:
            if hole_last >= start and hole_first <= last:
                if hole_first > start:
                    left.append([start, hole_first - 1])
                start = hole_last + 1
        if start <= last:
            left.append([start, last])
    return left
