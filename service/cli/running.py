"""`longtalk serve`, `worker` and `migrate`."""

from typing import Annotated

import typer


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
    from service.cli.processes import run_server

    run_server(host, port, workers, worker=not no_worker, local_model_name=local_model)


def worker() -> None:
    """Run the background worker alone: summaries, indexes and expiry."""
    from service.cli.processes import run_worker

    run_worker()


def migrate() -> None:
    """Bring the database's schema up to date."""
    from service.cli.processes import run_migrations

    run_migrations()
