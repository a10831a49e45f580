"""A private server: Longtalk's routes, served to one command for as long as it runs. It does no background work."""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext

import uvicorn
from anyio.from_thread import start_blocking_portal
from pydantic import SecretStr

from service.api.application import make_application
from service.app import open_services
from service.conversation.settings import Settings
from service.storage.keys import read_admin_key


@contextmanager
def local_server(settings: Settings) -> Iterator[tuple[str, str]]:
    """Serve the routes, and give their address and admin key. Whoever can open the store needs no other key."""
    key = read_admin_key(settings) or secrets.token_urlsafe(32)
    # Jobs are in the database, where the real worker finds it, so Redis need not be up.
    own = settings.model_copy(update={"admin_key": SecretStr(key), "redis_url": None})
    logging.getLogger("service").setLevel(logging.ERROR)
    logging.getLogger("uvicorn").setLevel(logging.CRITICAL)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(_serving(own)) as url:
        yield url, key


@asynccontextmanager
async def _serving(settings: Settings) -> AsyncIterator[str]:
    async with open_services(settings) as services:
        application = make_application(lambda: nullcontext(services))
        server = uvicorn.Server(uvicorn.Config(application, log_config=None, access_log=False, ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                await serving
