"""`longtalk serve`: runs the HTTP server, by default with the worker in the same process."""

import atexit
import ctypes
import gc
import multiprocessing
import os
import platform
import signal
import socket
import sys
import tempfile
from collections.abc import Awaitable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.supervisors import Multiprocess

from service.app import create_app
from service.cli.logs import configure_logging
from service.cli.migrate import upgrade_schema
from service.conversation.errors import LongtalkError, Misconfigured
from service.conversation.settings import Settings, load_settings
from service.providers.local import local_model
from service.storage.keys import admin_key_file, make_admin_key, read_admin_key

_M_ARENA_MAX = -8
"""From glibc's malloc.h."""


def run_server(host: str, port: int, workers: int, *, worker: bool, local_model_name: str | None) -> None:
    settings = load_settings()
    if workers > 1 or not worker:
        require_redis(settings, "--workers" if workers > 1 else "--no-worker")
    configure_logging(settings)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        _migrate_in_child(settings)
        if local_model_name:
            # Through the environment, so that every worker process gets it.
            for name, value in stack.enter_context(local_model(local_model_name)).items():
                os.environ[name.upper() if name.startswith("openai_") else f"LONGTALK_{name.upper()}"] = str(value)
        _greet(settings, host, port)
        config = uvicorn.Config(
            f"{__name__}:{(with_worker if worker else without_worker).__name__}",
            factory=True,
            interface="asgi3",
            lifespan="on",
            workers=workers,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            ws="none",
            # Longer than proxies and client pools keep a connection, so that they never reuse one that is closing.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=settings.drain_seconds,
        )
        # uvicorn raises the signal again once it has drained; the default action would skip our own clean-up.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        if workers > 1:
            # Each process writes its metrics there, so that whichever is asked can add them up.
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
            Multiprocess(config, sockets=[listener]).run()
        else:
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])


def with_worker() -> ASGIApp:
    return _application(worker=True)


def without_worker() -> ASGIApp:
    return _application(worker=False)


def _application(*, worker: bool) -> ASGIApp:
    settings = load_settings()
    configure_logging(settings)
    application = create_app(settings, worker=worker)
    tune_interpreter()

    def serve(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return application(scope, receive, _without_traceback(send) if scope["type"] == "lifespan" else send)

    return serve


def _without_traceback(send: Send) -> Send:
    """A `send` that reports a failed start by the error's own message, where Starlette gives a traceback."""

    async def report(message: Message) -> None:
        if message["type"] == "lifespan.startup.failed" and isinstance(error := sys.exception(), LongtalkError):
            message = {**message, "message": error.message}
        await send(message)

    return report


def _migrate_in_child(settings: Settings) -> None:
    """Migrate in a forked child, so that the server does not keep Alembic in memory: 8 MB of its 130 at start."""
    if sys.platform != "linux":
        return upgrade_schema(settings)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(upgrade_schema, settings).result()


def tune_interpreter() -> None:
    # Looking through the libraries' objects for cycles takes a tenth of a second each time, and finds none.
    gc.freeze()
    # Above what the turns under way hold, so that their coming and going sets off no collection.
    gc.set_threshold(50_000, 5, 10)
    atexit.register(gc.freeze)
    # While a thread works on a large message, the loop waits this long for the GIL after every read and write.
    sys.setswitchinterval(0.0005)
    if platform.libc_ver()[0] == "glibc":
        # Each thread would get a heap of its own, whose freed memory no other can use.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def require_redis(settings: Settings, what: str) -> None:
    if not settings.redis_url:
        raise Misconfigured(
            f"{what} means several processes, but the embedded queue lives in one. "
            "Set LONGTALK_REDIS_URL (such as redis://127.0.0.1:6379), or run plain `longtalk serve`."
        )


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Misconfigured(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _greet(settings: Settings, host: str, port: int) -> None:
    if read_admin_key(settings) is None:
        make_admin_key(settings)
        key = read_admin_key(settings)
        note = f"{key}\n           (shown this once; kept in {admin_key_file(settings)})"
    elif settings.admin_key:
        key, note = "$LONGTALK_ADMIN_KEY", "as set in LONGTALK_ADMIN_KEY"
    else:
        key, note = f"$(cat '{admin_key_file(settings)}')", f"in {admin_key_file(settings)}"
    shown_host = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    url = f"http://{shown_host}:{port}"
    print(
        f"Longtalk:  {url}  (console at /console/, API reference at /docs)\n"
        f"Admin key: {note}\n"
        "Try it:\n"
        f'  curl -s {url}/v1/chat/completions -H "Authorization: Bearer {key}" '
        """-d '{"messages": [{"role": "user", "content": "Hello!"}]}'""",
        flush=True,
    )
