"""The `longtalk` command. Each command imports what it needs as it runs, so that `--help` answers at once."""

import io
import sys

import typer

from service.cli import commands, eval_cache, eval_cost, eval_early_stop, eval_recall, keys
from service.cli.terminal import inert
from service.conversation.errors import LongtalkError

app = typer.Typer(
    help="Longtalk: conversations of any length, within a token budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    # Plain help, since importing rich would double its time.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command()(commands.serve)
app.command()(commands.worker)
app.command()(commands.migrate)
app.command()(commands.chat)
app.command("import", epilog=commands.CONNECTION_HELP)(commands.import_file)
app.command(epilog=commands.CONNECTION_HELP)(commands.export)
app.command()(commands.copy_to_postgres)
app.command()(commands.doctor)
app.add_typer(keys.app, name="keys", epilog=commands.CONNECTION_HELP)

evaluate = typer.Typer(help="Measure quality and savings on your own data.", no_args_is_help=True)
evaluate.command()(eval_recall.recall)
evaluate.command()(eval_cache.cache)
evaluate.command()(eval_early_stop.early_stop)
evaluate.command()(eval_cost.cost)
app.add_typer(evaluate, name="eval")


def main() -> None:
    """Run the command line. Longtalk's own errors end it with one line; typer ends quietly on Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except LongtalkError as error:
        sys.exit(inert(f"longtalk: {error.message}"))
    except OSError as error:
        sys.exit(inert(f"longtalk: {error.filename}: {error.strerror}." if error.filename else f"longtalk: {error}"))
