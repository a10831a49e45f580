"""Why each message of the log is in a prompt or out of it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from service.context.ranges import Ranges, without

Reason = Literal[
    "pinned",
    "pinned_keyword",
    "pinned_preference",
    "new",
    "recent",
    "erased",
    "no_call",
    "folded",
    "summarised",
    "loop_over_budget",
    "summary_pending",
    "summary_over_budget",
    "over_budget",
]


def explain(
    report: Mapping[str, Any],
    *,
    pins: Sequence[tuple[Reason, Ranges]] = (),
    absent: Sequence[tuple[Reason, Ranges]] = (),
) -> list[list[Any]]:
    """`[first, last, reason]` for every seq through the new turn, in order. Recall may quote a message besides.

    `pins` and `absent` are the causes that the report's other fields do not show.
    """
    verbatim, turn_seq = report["verbatim"], report["turn_seq"]
    history, last = [[1, turn_seq - 1]], max(turn_seq - 1, verbatim[-1][1] if verbatim else 0)
    new = without(verbatim, history)
    by_precedence: list[tuple[Reason, Ranges]] = [
        *pins,
        ("pinned", [[seq, seq] for seq in report["pinned"]]),
        ("new", new),
        ("recent", verbatim),
        ("folded", report.get("folded", [])),
        ("summarised", report["summarised"]),
        *absent,
        ("loop_over_budget", [[turn_seq, last]]),
        ("summary_pending" if report["strategy"] in ("summary", "memory") else "over_budget", history),
    ]
    explained: list[list[Any]] = []
    taken: Ranges = []
    for reason, ranges in by_precedence:
        if ranges and (rest := without(ranges, taken)):
            explained += [[*each, reason] for each in rest]
            taken = sorted(taken + rest)
    return sorted(explained)


def upgraded(report: dict[str, Any]) -> dict[str, Any]:
    """A stored report, with the fields that an earlier release did not write."""
    return (
        report
        if "reasons" in report
        else report | {"reasons": explain(report), "shown": [], "folded": [], "records": []}
    )
