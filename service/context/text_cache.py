"""A cache for results that are worked out from message text and asked for again on every turn."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, TypeVar

from cachetools import TTLCache

T = TypeVar("T")

_LIFETIME_SECONDS = 600
"""Long enough to serve many turns, and short enough that erased text does not linger in the process."""
_ENTRY_BYTES = 400


class TextCache(Generic[T]):
    """Keys must identify the text itself, so that an entry is never served to a caller who does not hold that text."""

    def __init__(self, megabytes: int, size_of: Callable[[T], int]) -> None:
        self._entries: TTLCache[Hashable, T] = TTLCache(
            megabytes * 2**20, _LIFETIME_SECONDS, getsizeof=lambda value: _ENTRY_BYTES + size_of(value)
        )
        self._lock = Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            try:
                return self._entries[key]
            except KeyError:
                pass
        value = make()
        if self._entries.getsizeof(value) <= self._entries.maxsize:
            with self._lock:
                self._entries[key] = value
        return value
