"""The order in which a turn tries other models when its own has failed."""

import logging
from contextlib import suppress
from typing import Any

from service.conversation.errors import LongtalkError, Misconfigured, UpstreamFailed
from service.providers.models import Models

log = logging.getLogger(__name__)


class Fallbacks:
    def __init__(self, requested: str, others: tuple[str, ...]) -> None:
        self._model = self._requested = requested
        self._untried = [name for name in dict.fromkeys(others) if name != requested]
        self._failures: list[tuple[str, LongtalkError]] = []

    @classmethod
    async def of(cls, models: Models, requested: str) -> "Fallbacks":
        with suppress(LongtalkError):
            requested = await models.name(requested)
        return cls(requested, models.fallbacks(requested))

    def advance(self, error: LongtalkError) -> str:
        """The next model. Without one, raise the first error: a fallback's would not name the cause."""
        self._failures.append((self._model, error))
        first = self._failures[0][1]
        if self._model != self._requested:
            log.warning("The fallback %s failed too: %s", self._model, error.message)
        if not self._untried or not _is_outage(first):
            raise first from None
        self._model = self._untried.pop(0)
        log.warning("%s failed (%s), so %s is asked.", self._requested, first.code, self._model)
        return self._model

    def report(self) -> dict[str, Any]:
        failures = [{"model": name, "code": error.code} for name, error in self._failures]
        return {"requested": self._requested, "failures": failures}


def _is_outage(error: LongtalkError) -> bool:
    """Whether the fault is the provider's or the operator's, and not the request's."""
    return isinstance(error, UpstreamFailed | Misconfigured) or error.code in ("upstream_rate_limit", "model_not_found")
