"""`longtalk eval early-stop`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from service.conversation.errors import InvalidRequest

if TYPE_CHECKING:
    from service.evaluation.early_stop import Recording, Score

_THRESHOLDS = (0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_PATIENCES = (3, 5)
_FIXED_CAPS = (128, 96, 64, 48, 32, 16)


def early_stop(
    file: Annotated[
        Path,
        typer.Argument(exists=True, dir_okay=False, help="JSON Lines of `question` and `answers`; may be gzipped."),
    ],
    threshold: Annotated[
        list[float] | None, typer.Option(min=1e-6, max=1, help="May be repeated.", show_default="0.1 to 0.9")
    ] = None,
    patience: Annotated[
        list[int] | None, typer.Option(min=1, max=1000, help="May be repeated.", show_default="3 and 5")
    ] = None,
    model: Annotated[str | None, typer.Option(help="It is called once for each question.")] = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The longest reply.")] = 200,
    temperature: Annotated[float, typer.Option(min=0, max=2)] = 0,
    plot: Annotated[Path, typer.Option(dir_okay=False, help="Where to draw kept answers against tokens saved.")] = Path(
        "early-stop.svg"
    ),
) -> None:
    """Measure how many right answers survive early stop, and how many tokens it saves. This calls your provider."""
    import asyncio

    from service.conversation.options import EarlyStopOptions
    from service.evaluation.early_stop import with_early_stop, with_fixed_cap
    from service.evaluation.plots import write_line_plot

    recordings = asyncio.run(_record_all(file, model, max_tokens, temperature))
    lines = {
        f"patience {tokens}": {
            f"threshold {least:g}": with_early_stop(recordings, EarlyStopOptions(threshold=least, patience=tokens))
            for least in sorted(set(threshold or _THRESHOLDS))
        }
        for tokens in sorted(set(patience or _PATIENCES))
    }
    lines["fixed cap"] = {f"{cap} tokens": with_fixed_cap(recordings, cap) for cap in _FIXED_CAPS if cap < max_tokens}
    whole = with_fixed_cap(recordings, max_tokens)
    right = Counter(each.kind for each in whole.outcomes if each.was_right)
    typer.echo(f"{right.total()} of {len(recordings)} whole replies are right, in {whole.whole_tokens:,} tokens.")
    if not right:
        raise InvalidRequest(f"No whole reply holds one of its `answers` in {file}, so there is nothing to keep.")
    _print_table(lines, right)
    plotted = write_line_plot(
        plot,
        {name: [(score.saved, score.kept() or 0) for score in scores.values()] for name, scores in lines.items()},
        title=file.name,
        x_label="Output tokens saved",
        y_label="Right answers kept",
    )
    typer.echo(plotted)


async def _record_all(file: Path, name: str | None, cap: int, temperature: float) -> list["Recording"]:
    from contextlib import aclosing

    from rich.console import Console
    from rich.progress import track

    from service.conversation.settings import load_settings
    from service.evaluation.early_stop import QuestionRow, record
    from service.evaluation.rows import read_rows
    from service.providers.models import Models

    questions = list(read_rows(file, QuestionRow))
    if not questions:
        raise InvalidRequest(f"{file} holds no questions.")
    async with aclosing(Models(load_settings())) as models:
        model = await models.get(await models.name(name))
        asked = track(questions, "Asking", console=Console(stderr=True))
        return [await record(model, question, cap, temperature) for question in asked]


def _print_table(lines: Mapping[str, Mapping[str, "Score"]], right: Counter[str]) -> None:
    from rich.console import Console
    from rich.markup import escape
    from rich.table import Table

    kinds = list(right) if len(right) > 1 else []
    by_kind = [f"kept of\n{right[kind]} {escape(kind)}" for kind in kinds]
    for name, scores in lines.items():
        table = Table("", "replies\ncut", "tokens\nsaved", "books\nestimate", "answers\nkept", *by_kind, title=name)
        for setting, score in scores.items():
            shares = (score.stopped, score.saved, score.credited, *map(score.kept, (None, *kinds)))
            table.add_row(setting, *(f"{share:.0%}" for share in shares))
        Console().print(table)
