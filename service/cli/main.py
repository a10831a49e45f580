"""The `longtalk` command. Each command imports what it needs as it runs, so that `--help` answers at once."""

import sys

import typer

from service.cli import eval_cache, eval_cost, eval_early_stop, eval_recall, running
from service.conversation.errors import LongtalkError

app = typer.Typer(
    help="Longtalk: conversations of any length, within a token budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(running.serve)
app.command()(running.worker)
app.command()(running.migrate)

evaluate = typer.Typer(help="Measure quality and savings on your own data.", no_args_is_help=True)
evaluate.command()(eval_recall.recall)
evaluate.command()(eval_cache.cache)
evaluate.command()(eval_early_stop.early_stop)
evaluate.command()(eval_cost.cost)
app.add_typer(evaluate, name="eval")


def main() -> None:
    try:
        app()
    except LongtalkError as error:
        sys.exit(f"longtalk: {error.message}")
