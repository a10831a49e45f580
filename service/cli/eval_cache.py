"""`longtalk eval cache`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from service.conversation.errors import InvalidRequest
from service.providers.retirement import DEFAULT_MODEL

if TYPE_CHECKING:
    from service.conversation.settings import Settings
    from service.evaluation.cache import LabelledQuestion, Score

_THRESHOLDS = (0.85, 0.9, 0.95)
_MARGIN_STEP = 0.15


def cache(
    file: Annotated[
        Path,
        typer.Argument(
            exists=True, dir_okay=False, help="JSON Lines of question, intent and optionally answer; may be gzipped."
        ),
    ],
    margin: Annotated[
        list[float] | None,
        typer.Option(min=0.01, max=1, help="May be repeated.", show_default="cache_margin, and one to each side"),
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Replay only the first questions.")] = None,
    plot: Annotated[Path, typer.Option(dir_okay=False, help="Where to draw wrong hits against hits.")] = Path(
        "cache.svg"
    ),
) -> None:
    """Replay labelled questions through the semantic cache, and count its hits and wrong hits."""
    import asyncio
    from itertools import islice

    from service.conversation.settings import load_settings
    from service.evaluation.cache import LabelledQuestion
    from service.evaluation.plots import write_line_plot
    from service.evaluation.rows import read_rows

    settings = load_settings()
    rows = list(islice(read_rows(file, LabelledQuestion), limit))
    if not rows:
        raise InvalidRequest(f"{file} holds no questions.")
    around = (round(settings.cache_margin + step, 4) for step in (-_MARGIN_STEP, 0, _MARGIN_STEP))
    margins = sorted(set(margin or (each for each in around if 0 < each <= 1)))
    ours, plain = asyncio.run(_run(settings, rows, margins))
    _print_table(ours, plain, settings.cache_margin)
    plotted = write_line_plot(
        plot,
        {
            name: [(100 * score.hit_share, 100 * score.wrong_share) for score in scores.values()]
            for name, scores in (("Longtalk, by margin", ours), ("A threshold alone", plain))
        },
        title=file.name,
        x_label="Hits, % of questions",
        y_label="Wrong, % of hits",
    )
    typer.echo(f"{len(rows):,} questions; the model was scripted. {plotted}")


async def _run(
    settings: "Settings", rows: Sequence["LabelledQuestion"], margins: Sequence[float]
) -> tuple[dict[float, "Score"], dict[float, "Score"]]:
    from functools import partial

    from rich.console import Console
    from rich.progress import Progress

    from service.app import open_services
    from service.evaluation.cache import by_threshold_alone, embed_all, replay
    from service.evaluation.harness import open_harness

    async with open_harness(settings, open_services, DEFAULT_MODEL) as harness:
        with Progress(console=Console(stderr=True)) as progress:
            advance = partial(progress.advance, progress.add_task("Embedding", total=len(rows)))
            embedder = await embed_all(harness.services.embedder, rows, advance)
            advance = partial(progress.advance, progress.add_task("Replaying", total=len(rows) * len(margins)))
            ours = {margin: await replay(harness, embedder, rows, margin, advance) for margin in margins}
    return ours, {threshold: by_threshold_alone(embedder, rows, threshold) for threshold in _THRESHOLDS}


def _print_table(ours: dict[float, "Score"], plain: dict[float, "Score"], configured: float) -> None:
    from rich.console import Console
    from rich.table import Table

    rules = {f"margin {each:g}{' (in force)' if each == configured else ''}": score for each, score in ours.items()}
    rules |= {f"threshold {each:g} alone": score for each, score in plain.items()}
    table = Table("rule", "hits", "wrong among hits", "asked again")
    for rule, score in rules.items():
        hits, wrong = f"{score.hits:,} ({score.hit_share:.1%})", f"{score.wrong:,} ({score.wrong_share:.2%})"
        table.add_row(rule, hits, wrong, f"{score.asked_again:,}")
    Console().print(table)
