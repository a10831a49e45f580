"""What turns cost in time and tokens, for Prometheus. No label comes from a caller, so the series are few."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram

from service.turns.requests import Answer

_OVERHEAD_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_UPSTREAM_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_LAG_MESSAGES = (0, 2, 8, 32, 128, 1024)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "longtalk", "registry": self.registry}
        self._overhead = Histogram(
            "turn_overhead_seconds", "A stored turn's time, less the provider's.", buckets=_OVERHEAD_SECONDS, **own
        )
        self._upstream = Histogram("upstream_seconds", "The provider's time.", buckets=_UPSTREAM_SECONDS, **own)
        self._lag = Histogram(
            "summary_lag_messages", "Messages in neither a turn's prompt nor its summary.", buckets=_LAG_MESSAGES, **own
        )
        tokens = Counter("turn_tokens", "Tokens of turns.", ["kind"], **own)
        self._input, self._cached, self._output = map(tokens.labels, ("input", "cached", "output"))
        self._turns = Counter("turns", "Turns answered.", **own)
        self._hits = Counter("cache_hits", "Turns answered from the response cache.", **own)
        self._failures = Counter("turn_failures", "Turns that got no reply from the provider.", ["cause"], **own)

    def answered(self, answer: Answer, upstream_seconds: float, *, summarises: bool) -> None:
        self._turns.inc()
        if answer["cache"]["hit"]:
            self._hits.inc()
        else:
            used = answer["usage"]
            self._upstream.observe(upstream_seconds)
            self._input.inc(used["prompt_tokens"])
            self._cached.inc(used["prompt_tokens_details"]["cached_tokens"])
            self._output.inc(used["completion_tokens"])
        if summarises:
            self._lag.observe(sum(last - first + 1 for first, last in answer["context"]["left_out"]))

    def stored(self, overhead_seconds: float) -> None:
        self._overhead.observe(overhead_seconds)

    def failed(self, error: Exception) -> None:
        self._failures.labels(type(error).__name__).inc()
