"""A cache for results that are worked out from message text and asked for again on every turn."""

from collections.abc import Callable, Hashable
from threading import Lock
from time import monotonic
from typing import Any, ClassVar, Generic, TypeVar

T = TypeVar("T")

_GENERATION_SECONDS = 300
"""An unused entry goes after two or three of these: enough for many turns, and erased text does not linger."""
_GENERATION_BYTES = 16 * 2**20
"""For all text caches together, since the traffic decides which of them needs the room."""
_ENTRY_BYTES = 400


class TextCache(Generic[T]):
    """Keys must identify the text itself, so that an entry is never served to a caller who does not hold that text.

    A turn makes hundreds of lookups, so a hit only reads a dict. Entries are kept in two generations: when the young
    one is full or has had its time, the old one is dropped, but for what has been asked for meanwhile.
    """

    _all: ClassVar[list["TextCache[Any]"]] = []
    _lock = Lock()
    _young_bytes, _old_bytes, _young_until = 0, 0, 0.0

    def __init__(self, size_of: Callable[[T], int]) -> None:
        self._size_of = size_of
        self._young: dict[Hashable, T] = {}
        self._old: dict[Hashable, T] = {}
        self._all.append(self)

    @classmethod
    def total_bytes(cls) -> int:
        return cls._young_bytes + cls._old_bytes

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if (value := self._young.get(key)) is not None and monotonic() < self._young_until:
            return value
        if value is None and (value := self._old.get(key)) is None:
            value = make()
        self._keep(key, value)
        return value

    def _keep(self, key: Hashable, value: T) -> None:
        if (size := _ENTRY_BYTES + self._size_of(value)) > _GENERATION_BYTES:
            return
        with self._lock:
            if monotonic() >= self._young_until or self._young_bytes + size > _GENERATION_BYTES:
                TextCache._start_generation()
            self._young[key] = value
            TextCache._young_bytes += size

    @classmethod
    def _start_generation(cls) -> None:
        now = monotonic()
        is_recent = now < cls._young_until + _GENERATION_SECONDS
        for each in cls._all:
            each._old, each._young = each._young if is_recent else {}, {}
        cls._old_bytes, cls._young_bytes = cls._young_bytes if is_recent else 0, 0
        cls._young_until = now + _GENERATION_SECONDS
