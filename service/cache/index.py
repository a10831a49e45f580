"""One partition's vectors in memory, searched by inner product."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from service.cache.agreement import Matrix

STORED = np.dtype("<f2")
_SCANNED_WHOLE = 4096
_SHORTLIST = 256


class VectorIndex:
    """A large index is first narrowed by the vectors' signs, at a sixteenth of the memory read.

    Unlike a graph or a clustering, that needs no training, loads at once and lets entries leave.
    """

    def __init__(self, dimensions: int) -> None:
        import faiss

        # One query at a time gains nothing from threads that spin.
        faiss.omp_set_num_threads(1)
        self.dimensions = dimensions
        self.ids: set[str] = set()
        self._order: list[str] = []
        self._vectors: Any = faiss.IndexScalarQuantizer(
            dimensions, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
        )
        self._signs: Any = faiss.IndexBinaryFlat(-(-dimensions // 8) * 8)

    def add(self, ids: Sequence[str], vectors: Matrix) -> None:
        self._vectors.add(vectors)
        self._signs.add(np.packbits(vectors > 0, axis=1))
        self._order += ids
        self.ids.update(ids)

    def remove(self, ids: Collection[str]) -> None:
        if doomed := self.ids.intersection(ids):
            places = np.array([place for place, each in enumerate(self._order) if each in doomed])
            self._vectors.remove_ids(places)
            self._signs.remove_ids(places)
            self._order = [each for each in self._order if each not in doomed]
            self.ids -= doomed

    def nearest(self, vector: Matrix, count: int) -> list[tuple[str, float, Matrix]]:
        """Ids, similarities and vectors, nearest first."""
        if not self._order:
            return []
        if len(self._order) <= _SCANNED_WHOLE:
            places = self._vectors.search(vector[None], min(count, len(self._order)))[1][0]
        else:
            places = self._signs.search(np.packbits(vector[None] > 0, axis=1), _SHORTLIST)[1][0]
        vectors = self._vectors.reconstruct_batch(places)
        similarities = vectors @ vector
        best = np.argsort(-similarities)[:count]
        return [(self._order[places[at]], float(similarities[at]), vectors[at]) for at in best]


def unpacked(stored: Sequence[bytes]) -> Matrix:
    return np.frombuffer(b"".join(stored), STORED).reshape(len(stored), -1).astype(np.float32)
