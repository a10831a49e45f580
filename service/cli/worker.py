"""`longtalk worker`: runs background jobs, with no HTTP server."""

import asyncio
import signal
from contextlib import suppress

from service.app import open_services
from service.cli.logs import configure_logging
from service.cli.serve import require_redis, tune_interpreter
from service.conversation.settings import load_settings


def run_worker() -> None:
    settings = load_settings()
    require_redis(settings, "`longtalk worker`")
    configure_logging(settings)
    tune_interpreter()

    async def work() -> None:
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        async with open_services(settings, worker=True):
            print("The Longtalk worker is running.", flush=True)
            await stop.wait()

    with suppress(KeyboardInterrupt):
        asyncio.run(work())
