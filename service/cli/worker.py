"""`longtalk worker`: runs background jobs, with no HTTP server."""

import asyncio
import signal
from contextlib import suppress

from opentelemetry import trace

from service.app import open_services
from service.cli.logs import configure_logging
from service.cli.serve import require_redis, tune_interpreter
from service.conversation.errors import Misconfigured
from service.conversation.settings import load_settings


def run_worker() -> None:
    settings = load_settings()
    require_redis(settings, "`longtalk worker`")
    configure_logging(settings)
    tune_interpreter()
    if settings.tracing:
        _export_spans()

    async def work() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        # Not `loop.add_signal_handler`, which Windows lacks.
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stop.set))
        async with open_services(settings, worker=True):
            print("The Longtalk worker is running.", flush=True)
            await stop.wait()

    with suppress(KeyboardInterrupt):
        asyncio.run(work())


def _export_spans() -> None:
    """What FastAPI sets up for `longtalk serve`. The provider sends its last spans as the process exits."""
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise Misconfigured("LONGTALK_TRACING needs the extra: install longtalk[otel].") from None
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
