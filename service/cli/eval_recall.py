"""`longtalk eval recall`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from service.cli.commands import StrategyName
from service.conversation.errors import InvalidRequest
from service.providers.retirement import DEFAULT_MODEL

if TYPE_CHECKING:
    from service.evaluation.recall import Trial

_BUDGETS = (500, 1000, 2000, 4000)


def recall(
    file: Annotated[
        Path,
        typer.Argument(exists=True, dir_okay=False, help="JSON Lines of conversations and questions; may be gzipped."),
    ],
    budget: Annotated[
        list[int] | None,
        typer.Option(min=1, max=10_000_000, help="Prompt tokens; may be repeated.", show_default="500 to 4000"),
    ] = None,
    strategy: Annotated[
        list[StrategyName] | None, typer.Option(help="May be repeated.", show_default="memory and window")
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="Budgets cap the history, not the whole prompt.")] = False,
    model: Annotated[str, typer.Option(help="Whose tokens are counted. It is not called.")] = DEFAULT_MODEL,
    plot: Annotated[Path, typer.Option(dir_okay=False, help="Where to draw score against budget.")] = Path(
        "recall.svg"
    ),
) -> None:
    """Score how often the words that answer a question are in the prompt built for it."""
    import asyncio

    from service.evaluation.plots import write_line_plot
    from service.evaluation.recall import Trial

    strategies = dict.fromkeys(strategy or (StrategyName.MEMORY, StrategyName.WINDOW))
    trials = [
        Trial(each.value, "max_history_tokens" if history else "max_prompt_tokens", tokens)
        for each in strategies
        for tokens in sorted(set(budget or _BUDGETS))
    ]
    asyncio.run(_run(file, trials, model))
    _print_table(trials)
    plotted = write_line_plot(
        plot,
        {name: [(trial.budget, trial.score()) for trial in trials if trial.strategy == name] for name in strategies},
        title=file.name,
        x_label="History tokens" if history else "Prompt tokens",
        y_label="Questions with all evidence in the prompt",
    )
    typer.echo(f"The summariser was scripted. {plotted}")


async def _run(file: Path, trials: Sequence["Trial"], model: str) -> None:
    from rich.console import Console
    from rich.progress import Progress

    from service.app import open_services
    from service.conversation.settings import load_settings
    from service.evaluation.harness import open_harness
    from service.evaluation.recall import read_conversations, score_conversation

    questions = sum(len(conversation.questions) for conversation in read_conversations(file))
    if not questions:
        raise InvalidRequest(f"{file} holds no questions.")
    async with open_harness(load_settings(), open_services, model) as harness:
        with Progress(console=Console(stderr=True)) as progress:
            task = progress.add_task("Building prompts", total=questions * len(trials))
            for conversation in read_conversations(file):
                await score_conversation(harness, conversation, trials, lambda: progress.advance(task))


def _print_table(trials: Sequence["Trial"]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    kinds = Counter(each.kind for each in trials[0].answered)
    for strategy in dict.fromkeys(trial.strategy for trial in trials):
        own = [trial for trial in trials if trial.strategy == strategy]
        table = Table("kind", "questions", *(f"{trial.budget:,}" for trial in own), title=f"{strategy}, by budget")
        for kind, count in kinds.most_common() if len(kinds) > 1 else ():
            table.add_row(Text(kind), str(count), *(f"{trial.score(kind):.3f}" for trial in own))
        table.add_row("all", str(kinds.total()), *(f"{trial.score():.3f}" for trial in own), style="bold")
        table.add_section()
        table.add_row("mean prompt tokens", "", *(str(trial.mean(lambda each: each.prompt_tokens)) for trial in own))
        table.add_row("of them recalled", "", *(str(trial.mean(lambda each: each.recalled_tokens)) for trial in own))
        Console().print(table)
