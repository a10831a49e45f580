"""Exact search by meaning, over the vectors of one corpus."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from service.providers.embedders import Vectors
from service.recall.index import Ids
from service.recall.matching import Floats

STORED_AS = "<f2"

_BOOKKEEPING_BYTES = 48
_INLINE_BYTES = 2**21

T = TypeVar("T")


async def to_the_end(work: Callable[[], T]) -> T:
    """Run in a thread. A cancelled caller still waits, so that its lock covers all of the thread's use of FAISS."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.wait([running])


class VectorIndex:
    def __init__(self, width: int) -> None:
        import faiss  # 40 MB that keyword recall does not need.

        faiss.omp_set_num_threads(1)
        self.width = width
        halves = faiss.IndexScalarQuantizer(width, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT)
        self._index: Any = faiss.IndexIDMap2(halves)
        self._held = np.zeros(0, np.bool_)

    @property
    def nbytes(self) -> int:
        return int(self._index.ntotal) * (2 * self.width + _BOOKKEEPING_BYTES)

    def add(self, passages: Ids, vectors: np.ndarray) -> None:
        self._index.add_with_ids(vectors.astype(np.float32), passages)
        if (needed := int(passages.max()) + 1) > len(self._held):
            self._held = np.concatenate((self._held, np.zeros(needed, np.bool_)))
        self._held[passages] = True

    async def nearest(self, vector: Vectors, count: int, below: int) -> list[int]:
        search = partial(self._index.search, vector[None], count)
        _, found = await to_the_end(search) if self.nbytes > _INLINE_BYTES else search()
        return [passage for passage in found[0].tolist() if 0 <= passage < below]

    def similarity(self, vector: Vectors, passages: Ids, below: int) -> Floats:
        """Cosines, or NaN for a passage that has no vector or is not `below` that number."""
        held = passages < min(below, len(self._held))
        held[held] = self._held[passages[held]]
        cosines = np.full(len(passages), np.nan, np.float32)
        cosines[held] = np.einsum("pw,w->p", self._index.reconstruct_batch(passages[held]), vector)
        return cosines
