"""Text to vectors, for recall and the response cache."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from service.conversation.errors import Misconfigured
from service.conversation.replies import Usage
from service.conversation.settings import Settings
from service.providers.models import Models

Vectors = NDArray[np.float32]

_LOCAL_BATCH = 8


class Embedder(ABC):
    name: str
    """As in the setting. Vectors are comparable only under one name."""

    def batches(self, texts: Sequence[str]) -> list[Sequence[str]]:
        """The texts in parts that are each billed as one call."""
        return [texts]

    async def embed(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        """One row of unit length for each text."""
        raw, usage = await self._embed(texts)
        vectors = np.asarray(raw, np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12), usage

    @abstractmethod
    async def _embed(self, texts: Sequence[str]) -> tuple[NDArray[Any], Usage]: ...


class ProviderEmbedder(Embedder):
    def __init__(self, model: str, models: Models) -> None:
        self.name = f"openai:{model}"
        self._model = model
        self._models = models

    def batches(self, texts: Sequence[str]) -> list[Sequence[str]]:
        size = self._models.embedding_batch(self._model)
        return [texts[start : start + size] for start in range(0, len(texts), size)] or [texts]

    async def _embed(self, texts: Sequence[str]) -> tuple[NDArray[Any], Usage]:
        return await self._models.embed(self._model, texts)


class LocalEmbedder(Embedder):
    def __init__(self, model: str) -> None:
        self.name = f"local:{model}"
        self._source = model
        self._model: Any = None
        # One thread: the model loads once, and PyTorch already spreads a batch over the cores.
        self._thread = ThreadPoolExecutor(1, "embedder")

    async def _embed(self, texts: Sequence[str]) -> tuple[NDArray[Any], Usage]:
        """A few at a time, so that a turn's query can slip in; by length, so that little is padding."""
        order = sorted(range(len(texts)), key=lambda place: len(texts[place]))
        parts = []
        for at in range(0, len(order), _LOCAL_BATCH):
            batch = [texts[place] for place in order[at : at + _LOCAL_BATCH]]
            parts.append(await asyncio.get_running_loop().run_in_executor(self._thread, self._encode, batch))
        return (np.concatenate(parts)[np.argsort(order)] if parts else np.zeros((0, 0))), Usage()

    def _encode(self, texts: list[str]) -> NDArray[Any]:
        if self._model is None:
            from sentence_transformers import SentenceTransformer

            try:
                self._model = SentenceTransformer(self._source)
            except (OSError, ValueError) as error:
                raise Misconfigured(f"LONGTALK_EMBEDDER: cannot load {self._source}: {error}") from None
        return np.asarray(self._model.encode(texts, show_progress_bar=False))


def make_embedder(settings: Settings, models: Models) -> Embedder | None:
    kind, _, model = (settings.embedder or "none").partition(":")
    if kind == "openai":
        return ProviderEmbedder(model, models)
    if kind == "local":
        if find_spec("sentence_transformers") is None:
            raise Misconfigured(
                "LONGTALK_EMBEDDER names a local model, which needs the extra: install longtalk[local]."
            )
        return LocalEmbedder(model)
    return None
