"""`longtalk import`, `export` and `copy-to-postgres`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

WHERE = (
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


def import_file(
    file: Annotated[Path, typer.Argument(help="JSON, JSON Lines or CSV; - for standard input.")],
    model: Annotated[
        str | None, typer.Option(help="For every session. By default, an export's or the server's.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="The end user of every session.")] = None,
    tenant: Tenant = None,
    encoding: Annotated[str | None, typer.Option(help="Such as gbk or big5. By default, told from the file.")] = None,
    dates: Annotated[DateOrder | None, typer.Option(help="How to read a date such as 01/02/2024.")] = None,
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

    Reads OpenAI messages, fine-tuning JSON Lines, ShareGPT, ChatGPT's conversations.json, CSV and Longtalk's own
    exports. All of the file is imported, or nothing.
    """
    from service.cli.transfers import run_import
    from service.transcripts.dates import Dates

    overrides = {name: value for name, value in {"model": model, "user": user}.items() if value is not None}
    run_import(file, overrides, Dates(dates, timezone), encoding=encoding, tenant=tenant, summarise=summarise)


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
    from service.cli.transfers import run_export

    if session is not None and user is not None:
        raise typer.BadParameter("Give a session or --user, not both.")
    by_suffix = {".csv": Format.CSV, ".json": Format.JSON}.get(output.suffix.lower() if output else "")
    run_export({"session": session, "user": user}, output, format or by_suffix or Format.JSONL, tenant)


def copy_to_postgres() -> None:
    """Copy an embedded install into an empty Postgres database.

    Stop the service first. Everything in LONGTALK_DATA_DIR's database goes to LONGTALK_DATABASE_URL with its ids and
    keys unchanged. The embedded database stays as it is.
    """
    from service.cli.moving import run_copy

    run_copy()
