"""The vectors of one corpus's passages, for search by meaning."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from service.recall.index import Ids
from service.recall.priors import Floats
from service.search.vectors import VectorIndex, Vectors

_INLINE_BYTES = 2**21
"""Scanning this much takes under a millisecond. More goes to a thread."""

T = TypeVar("T")


async def finish_in_thread(work: Callable[[], T]) -> T:
    """Run in a thread. A cancelled caller still waits, so that its lock covers all of the thread's use of FAISS."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.wait([running])


class PassageVectors:
    def __init__(self, width: int) -> None:
        self.width = width
        self._index = VectorIndex(width)
        self._held = np.zeros(0, np.bool_)

    @property
    def nbytes(self) -> int:
        return self._index.nbytes

    def add(self, passages: Ids, vectors: Vectors) -> None:
        self._index.add(passages, vectors)
        if (needed := int(passages.max()) + 1) > len(self._held):
            self._held = np.concatenate((self._held, np.zeros(needed, np.bool_)))
        self._held[passages] = True

    async def nearest(self, vector: Vectors, count: int, below: int) -> list[int]:
        """The nearest of the passages `below` that number."""
        search = partial(self._index.nearest, vector, count + int(self._held[below:].sum()))
        found = await finish_in_thread(search) if self.nbytes > _INLINE_BYTES else search()
        return [passage for passage in found.tolist() if passage < below][:count]

    def similarity(self, vector: Vectors, passages: Ids, below: int) -> Floats:
        """Cosines, or NaN for a passage that has no vector or is not `below` that number."""
        held = passages < min(below, len(self._held))
        held[held] = self._held[passages[held]]
        cosines = np.full(len(passages), np.nan, np.float32)
        cosines[held] = np.einsum("pw,w->p", self._index.vectors(passages[held]), vector)
        return cosines
