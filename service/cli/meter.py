"""A turn's tokens, in words and bars."""

from typing import Any

_WIDTH = 16
_MOST_RANGES = 12


def meter(answer: dict[str, Any]) -> str:
    report = answer["context"]
    used, budget, whole = report["prompt_tokens"], report["budget"]["prompt"], report["full_history_tokens"]
    reply = "from the cache" if answer["cache"]["hit"] else f"{answer['usage']['completion_tokens']:,}"
    line = f"{_bar(used, budget)} prompt {used:,} of {budget:,} tokens, reply {reply}"
    return f"{line}, whole history {whole:,}" if whole > used else line


def account(report: dict[str, Any]) -> str:
    used, budget = report["prompt_tokens"], report["budget"]
    lines = [
        f"Strategy {report['strategy']}: {used:,} of {budget['prompt']:,} tokens "
        f"(window {budget['window']:,}, reserve {budget['reserve']:,})",
        *(f"  {part:<11}{_bar(size, used)} {size:>7,}" for part, size in report["tokens"].items() if size),
    ]
    recalled = sorted({each["seq"] for each in report["recalled"] if not each.get("foreign")})
    places = {
        "verbatim": report["verbatim"],
        "pinned": [(seq, seq) for seq in report["pinned"]],
        "recalled": [(seq, seq) for seq in recalled],
        "summarised": report["summarised"],
        "left out": report["left_out"],
    }
    return "\n".join([*lines, *(f"Messages {name}: {_ranges(ranges)}" for name, ranges in places.items() if ranges)])


def _bar(part: int, whole: int) -> str:
    filled = min(_WIDTH, -(-_WIDTH * part // max(whole, 1)))
    return f"[{'#' * filled:.<{_WIDTH}}]"


def _ranges(ranges: list[tuple[int, int]]) -> str:
    shown = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges[:_MOST_RANGES])
    return f"{shown}, ..." if len(ranges) > _MOST_RANGES else shown
