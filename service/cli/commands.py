"""The commands' options and help. The work of each is in the file of its name, imported only when it runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

CONNECTION_HELP = (
    "With LONGTALK_URL set, this goes through that service. Otherwise it opens the store that LONGTALK_DATA_DIR or "
    "LONGTALK_DATABASE_URL names. With none of them, it uses the service at http://127.0.0.1:8000."
)

Tenant = Annotated[str | None, typer.Option(help="With the admin key: act for this tenant.")]


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"
    YMD = "ymd"


class Format(StrEnum):
    JSONL = "jsonl"
    JSON = "json"
    CSV = "csv"
    OPENAI = "openai"
    SHAREGPT = "sharegpt"


class StrategyName(StrEnum):
    TAIL = "tail"
    SYSTEM_FIRST = "system_first"
    WINDOW = "window"
    SUMMARY = "summary"
    MEMORY = "memory"


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes. More than one needs Redis.")] = 1,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave background work to `longtalk worker`.")] = False,
    local_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Answer with this Hugging Face model (extra `local`).")
    ] = None,
) -> None:
    """Run the API, the console and the background worker."""
    from service.cli.serve import run_server

    run_server(host, port, workers, worker=not no_worker, local_model_name=local_model)


def worker() -> None:
    """Run the background worker alone: summaries, indexes and expiry."""
    from service.cli.worker import run_worker

    run_worker()


def migrate() -> None:
    """Bring the database's schema up to date."""
    from service.cli.migrate import run_migrate

    run_migrate()


def chat(
    session: Annotated[str | None, typer.Argument(help="Go on with this session. By default, a new one.")] = None,
    model: Annotated[str | None, typer.Option(help="By default, the session's or the server's.")] = None,
    system: Annotated[str | None, typer.Option(help="The system prompt.")] = None,
    user: Annotated[str | None, typer.Option(help="The end user of a new session.")] = None,
    strategy: Annotated[StrategyName | None, typer.Option(help="How prompts are built.")] = None,
    budget: Annotated[int | None, typer.Option(min=1, help="The most tokens in a prompt.")] = None,
    tenant: Tenant = None,
) -> None:
    """Chat in the terminal, with a token meter.

    Talks to the service at LONGTALK_URL. Type /help for its commands. Options set up a new session; with an existing
    one they hold for this chat alone.
    """
    from service.cli.chat import Chat
    from service.cli.client import connect

    if session is not None and user is not None:
        raise typer.BadParameter("--user is for a new session.")
    context = {name: value for name, value in {"strategy": strategy, "max_prompt_tokens": budget}.items() if value}
    choices = {name: value for name, value in {"model": model, "system": system, "context": context}.items() if value}
    with connect(tenant=tenant, service_only=True) as client:
        Chat(client, session, choices, user).run()


def import_file(
    files: Annotated[
        list[Path], typer.Argument(help="JSON, JSON Lines, CSV, or a folder or zip of them; - for stdin.")
    ],
    model: Annotated[
        str | None, typer.Option(help="For every session. By default, an export's or the server's.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="The end user of every session.")] = None,
    tenant: Tenant = None,
    encoding: Annotated[str | None, typer.Option(help="Such as gbk or big5. By default, told from the file.")] = None,
    dates: Annotated[DateOrder | None, typer.Option(help="How to read a date such as 01/02/2024.")] = None,
    session_column: Annotated[
        str | None,
        typer.Option(help="The column or field that tells conversations apart; `none` for one conversation."),
    ] = None,
    timezone: Annotated[str, typer.Option(help="Of times that name none, such as Asia/Shanghai.")] = "UTC",
    summarise: Annotated[
        bool | None,
        typer.Option(
            "--summarise/--no-summarise",
            help="Summarise long sessions now, or each after its next turn. By default, now if the import is small.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Import transcripts, and print one new session id a line.

    Reads OpenAI messages, fine-tuning JSON Lines, ShareGPT, CSV, and the exports of ChatGPT, Claude, Open WebUI,
    LibreChat and Longtalk. After an error, nothing has been imported.
    """
    from service.cli.import_ import run_import
    from service.transcripts.dates import Dates
    from service.transcripts.options import ReadOptions

    overrides = {name: value for name, value in {"model": model, "user": user}.items() if value is not None}
    options = ReadOptions(Dates(dates, timezone), encoding, session_column)
    run_import(files, overrides, options, tenant=tenant, summarise=summarise)


def export(
    session: Annotated[str | None, typer.Argument(help="By default, every session of the tenant.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="By default, standard output.")
    ] = None,
    format: Annotated[
        Format | None,
        typer.Option(
            case_sensitive=False, help="jsonl, json and csv lose nothing. By default, as --output ends, or jsonl."
        ),
    ] = None,
    user: Annotated[str | None, typer.Option(help="Only this end user's sessions.")] = None,
    tenant: Tenant = None,
) -> None:
    """Export sessions, with their settings, pins and summaries."""
    from service.cli.export import run_export

    if session is not None and user is not None:
        raise typer.BadParameter("Give a session or --user, not both.")
    by_suffix = {".csv": Format.CSV, ".json": Format.JSON}.get(output.suffix.lower() if output else "")
    run_export({"session": session, "user": user}, output, format or by_suffix or Format.JSONL, tenant)


def copy_to_postgres() -> None:
    """Copy an embedded install into an empty Postgres database.

    Stop the service first. Everything in LONGTALK_DATA_DIR's database goes to LONGTALK_DATABASE_URL with its ids and
    keys unchanged. The embedded database stays as it is.
    """
    from service.cli.copy_to_postgres import run_copy

    run_copy()


def doctor(
    live: Annotated[
        bool, typer.Option(help="Also try a stream, a tool loop and a repeated prefix: about 12,000 paid tokens.")
    ] = False,
) -> None:
    """Check the database, Redis, provider, window and tokenizer, and say how to mend each.

    Run it with the environment that `longtalk serve` gets. It changes nothing, and asks the model for one short reply.
    """
    from service.cli.doctor import run_doctor

    run_doctor(live=live)
