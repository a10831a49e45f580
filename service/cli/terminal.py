"""Terminal output. Results go to standard output, and all else to standard error."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

Report = Callable[[int, int | None], None]
"""Takes how much is done, and how much there is if that is known."""

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def inert(text: str) -> str:
    """Text that cannot drive a terminal: control characters are spelled out, as JSON spells them."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def tell(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    """Print a table. It is never wrapped or cut, so that an id can be copied or piped."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(inert("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()))


@contextmanager
def progress(label: str, *, shown: bool = True) -> Iterator[Report]:
    """A progress bar, shown only on a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
