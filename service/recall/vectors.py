"""Exact search by meaning, over the vectors of one corpus."""

from typing import Any

import numpy as np

from service.providers.embedders import Vectors
from service.recall.index import Ids
from service.recall.matching import Floats

STORED_AS = "<f2"

_BOOKKEEPING_BYTES = 48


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

    def nearest(self, vector: Vectors, count: int) -> list[int]:
        return [passage for passage in self._index.search(vector[None], count)[1][0].tolist() if passage >= 0]

    def likeness(self, vector: Vectors, passages: Ids, below: int) -> Floats:
        """Cosines, or NaN for a passage that has no vector or is not `below` that number."""
        held = passages < min(below, len(self._held))
        held[held] = self._held[passages[held]]
        cosines = np.full(len(passages), np.nan, np.float32)
        cosines[held] = np.einsum("pw,w->p", self._index.reconstruct_batch(passages[held]), vector)
        return cosines
