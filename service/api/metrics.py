"""Prometheus metrics."""

import os
import time
from contextlib import suppress
from typing import get_args

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from starlette.responses import Response

from service.api.routing import ApiRequest, make_router
from service.context.text_cache import TextCache
from service.conversation.errors import Unavailable
from service.jobs.store import Jobs, Kind
from service.services import Services

router = make_router("Health")


class _Backlog(Collector):
    """Gauges of the jobs table, read at each scrape."""

    def __init__(self) -> None:
        self._owed = GaugeMetricFamily("longtalk_jobs_owed", "Jobs queued, running or failing.", labels=["kind"])
        self._failed = GaugeMetricFamily("longtalk_jobs_failed", "Jobs whose last try failed.", labels=["kind"])
        self._gave_up = GaugeMetricFamily("longtalk_jobs_gave_up", "Jobs that wait for a retry.", labels=["kind"])
        self._lag = GaugeMetricFamily("longtalk_job_lag_seconds", "The age of the oldest pending job.", labels=["kind"])

    async def read(self, jobs: Jobs) -> None:
        rows, now = await jobs.backlog(), time.time()
        owed = {row.kind: (row.owed, row.failed, row.gave_up, now - (row.oldest or now)) for row in rows}
        for kind in get_args(Kind):
            for gauge, value in zip(self.collect(), owed.get(kind, (0, 0, 0, 0)), strict=True):
                gauge.add_metric([kind], value)

    def collect(self) -> list[GaugeMetricFamily]:
        return [self._owed, self._failed, self._gave_up, self._lag]


class _Caches(Collector):
    """How full this process's large caches are."""

    def __init__(self, services: Services) -> None:
        self._sizes = {
            "session": services.recent.nbytes,
            "recall": services.memory.nbytes,
            "text": TextCache.total_bytes(),
        }

    def collect(self) -> list[GaugeMetricFamily]:
        gauge = GaugeMetricFamily("longtalk_memory_cache_bytes", "What a cache in memory holds.", labels=["cache"])
        for name, size in self._sizes.items():
            gauge.add_metric([name], size)
        return [gauge]


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def read_metrics(request: ApiRequest) -> Response:
    """This replica's turns, and the whole install's backlog of jobs."""
    services, backlog = request.services, _Backlog()
    # The turns' figures matter most while the database is away.
    with suppress(Unavailable):
        await backlog.read(services.jobs)
    shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
    turns: Collector = MultiProcessCollector(None) if shared else services.turns.metrics.registry  # type: ignore[no-untyped-call]
    return Response(b"".join(map(generate_latest, (turns, _Caches(services), backlog))), media_type=CONTENT_TYPE_LATEST)
