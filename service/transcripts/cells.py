"""Text in a spreadsheet's cell, where it must not run as a formula."""

import re

EXTRA_COLUMN = "longtalk"
"""Holds, as JSON, what has no column of its own. It also marks a table whose cells were guarded."""

# Text that already looks guarded is guarded again, so that taking one mark off is always right.
_RISKY = re.compile(r"'*(?:[\t\r\n]|[\s\x00-\x1f]*[=+\-@＝＋－＠])")


def guarded(text: str) -> str:
    return f"'{text}" if _RISKY.match(text) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _RISKY.match(cell) else cell
