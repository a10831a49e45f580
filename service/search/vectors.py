"""The FAISS wrapper: unit vectors under integer ids, searched by cosine. Recall and the response cache share it."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Ids = NDArray[np.int64]

STORED_AS = np.dtype("<f2")
"""How vectors are kept, in the database and in memory. Half precision moves a cosine by less than 0.001."""

_ID_BYTES = 48
"""FAISS's two maps between an id and its place, for each vector."""
_EXACT_UP_TO = 4096
"""Vectors. Up to here a full scan takes under a millisecond."""
_SHORTLIST = 256
"""Vectors that an approximate search compares in full: eight times the 32 that the cache asks for."""


class VectorIndex:
    """An in-memory index. It is not safe for use by two threads at once.

    With `approximate`, a large index is first narrowed by the vectors' signs, at a sixteenth of the memory read.
    Unlike a graph or a clustering, that needs no training, loads at once and lets vectors leave.
    """

    def __init__(self, width: int, *, approximate: bool = False) -> None:
        faiss = _faiss()
        self.width = width
        halves = faiss.IndexScalarQuantizer(width, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT)
        self._vectors: Any = faiss.IndexIDMap2(halves)
        self._signs: Any = faiss.IndexBinaryIDMap(faiss.IndexBinaryFlat(-(-width // 8) * 8)) if approximate else None

    def __len__(self) -> int:
        return int(self._vectors.ntotal)

    @property
    def nbytes(self) -> int:
        return len(self) * (STORED_AS.itemsize * self.width + _ID_BYTES)

    def add(self, ids: Ids, vectors: Vectors) -> None:
        self._vectors.add_with_ids(vectors, ids)
        if self._signs is not None:
            self._signs.add_with_ids(_signs(vectors), ids)

    def remove(self, ids: Ids) -> None:
        self._vectors.remove_ids(ids)
        if self._signs is not None:
            self._signs.remove_ids(ids)

    def vectors(self, ids: Ids) -> Vectors:
        """One row for each id. Every id must be in the index."""
        rows: Vectors = self._vectors.reconstruct_batch(ids)
        return rows

    def nearest(self, vector: Vectors, count: int) -> Ids:
        """The ids of up to `count` vectors, nearest first."""
        if self._signs is None or len(self) <= _EXACT_UP_TO:
            found = self._vectors.search(vector[None], count)[1][0]
        else:
            found = self._signs.search(_signs(vector[None]), min(len(self), max(count, _SHORTLIST)))[1][0]
            found = found[np.argsort(-(self.vectors(found) @ vector))[:count]]
        ids: Ids = found[found >= 0]
        return ids


def pack(vectors: Vectors) -> bytes:
    """Vectors as the database stores them."""
    return vectors.astype(STORED_AS).tobytes()


def unpack(stored: bytes, count: int) -> Vectors:
    """The `count` rows that `stored` holds."""
    return np.frombuffer(stored, STORED_AS).reshape(count, -1).astype(np.float32)


def nearest_among(vectors: Vectors, count: int) -> Sequence[NDArray[Any]]:
    """For each row, the cosines and then the numbers of the `count` nearest rows, itself included."""
    faiss = _faiss()
    return tuple(faiss.knn(vectors, vectors, count, faiss.METRIC_INNER_PRODUCT))


def _signs(vectors: Vectors) -> NDArray[np.uint8]:
    return np.packbits(vectors > 0, axis=1)


def _faiss() -> ModuleType:
    import faiss  # 40 MB that a service without an embedder never pays.

    faiss.omp_set_num_threads(1)  # One query at a time gains nothing from threads that spin.
    module: ModuleType = faiss
    return module
