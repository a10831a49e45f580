"""A worker's slots, shared between tenants so that no backlog, however long or slow, makes another tenant wait."""

import time
from collections import Counter
from collections.abc import Iterable

from cachetools import LRUCache

HELD_PER_SPARE = 3
"""Slots that a tenant may hold for each that it leaves free: alone it gets three quarters, and the rest stand ready."""


class Slots:
    def __init__(self, total: int) -> None:
        self.free = total
        self._held: Counter[str] = Counter()
        self._last_served: LRUCache[str, float] = LRUCache(maxsize=10_000)

    def next_tenant(self, waiting: Iterable[str]) -> str | None:
        """Whose job to start: the tenant that holds the fewest slots, and of those the one served longest ago."""
        tenant = min(waiting, key=lambda name: (self._held[name], self._last_served.get(name, 0)), default=None)
        if tenant is None or not self.free:
            return None
        return tenant if self._held[tenant] < max(1, HELD_PER_SPARE * (self.free - 1)) else None

    def take(self, tenant: str) -> None:
        self.free -= 1
        self._held[tenant] += 1
        self._last_served[tenant] = time.monotonic()

    def give_back(self, tenant: str) -> None:
        self.free += 1
        self._held -= Counter({tenant: 1})
