"""A cache for results that are worked out from message text and asked for again on every turn."""

from collections.abc import Callable, Hashable
from threading import Lock
from time import monotonic
from typing import Generic, TypeVar

T = TypeVar("T")

_GENERATION_SECONDS = 300
"""An unused entry goes after two or three of these: enough for many turns, and erased text does not linger."""
_ENTRY_BYTES = 400


class TextCache(Generic[T]):
    """Keys must identify the text itself, so that an entry is never served to a caller who does not hold that text.

    A turn makes hundreds of lookups, so a hit only reads a dict. Entries are kept in two generations: when the young
    one is full or has had its time, the old one is dropped, but for what has been asked for meanwhile.
    """

    def __init__(self, megabytes: int, size_of: Callable[[T], int]) -> None:
        self._generation_bytes = megabytes * 2**20 // 2
        self._size_of = size_of
        self._young: dict[Hashable, T] = {}
        self._old: dict[Hashable, T] = {}
        self._young_bytes, self._young_until = 0, 0.0
        self._lock = Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if (value := self._young.get(key)) is not None and monotonic() < self._young_until:
            return value
        if value is None and (value := self._old.get(key)) is None:
            value = make()
        self._keep(key, value)
        return value

    def _keep(self, key: Hashable, value: T) -> None:
        if (size := _ENTRY_BYTES + self._size_of(value)) > self._generation_bytes:
            return
        with self._lock:
            now = monotonic()
            if now >= self._young_until or self._young_bytes + size > self._generation_bytes:
                self._old = self._young if now < self._young_until + _GENERATION_SECONDS else {}
                self._young, self._young_bytes, self._young_until = {}, 0, now + _GENERATION_SECONDS
            self._young[key] = value
            self._young_bytes += size
