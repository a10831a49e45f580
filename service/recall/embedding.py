"""Recall's use of the embedder: every call is recorded as usage, and no turn depends on one."""

import logging
import time
from collections.abc import Sequence

import numpy as np

from service.conversation.errors import InvalidRequest, QuotaExceeded
from service.conversation.sessions import Session
from service.providers.embedders import Embedder, Vectors
from service.recall.store import vectors_of
from service.search.splitting import head
from service.usage.model_calls import ModelCalls

TEXTS_A_CALL = 64

_REST_SECONDS = 5
"""How long turns leave the embedder alone after it has failed."""
_MOST_BYTES = 1200
"""Within the 512 tokens that small models take, in English and Chinese."""

logger = logging.getLogger(__name__)


class Embedding:
    def __init__(self, embedder: Embedder, calls: ModelCalls, wait_seconds: float) -> None:
        self.kind = vectors_of(embedder.name)
        self._embedder = embedder
        self._calls = calls
        self._wait_seconds = wait_seconds
        self._resting_until = 0.0

    async def of_passages(self, session: Session, texts: Sequence[str]) -> list[Vectors]:
        """A text that the provider refuses gets a vector of zeros, so that it cannot hold up the rest for ever."""
        rows: list[Vectors | InvalidRequest] = []
        for at in range(0, len(texts), TEXTS_A_CALL):
            batch = texts[at : at + TEXTS_A_CALL]
            try:
                rows.extend(await self._embed(session, batch))
            except InvalidRequest:
                rows += await self._one_by_one(session, batch)
        sample = next((row for row in rows if not isinstance(row, InvalidRequest)), None)
        if sample is None and rows and isinstance(refusal := rows[0], InvalidRequest):
            raise refusal
        return [np.zeros_like(sample) if isinstance(row, InvalidRequest) else row for row in rows]

    async def of_query(self, session: Session, text: str) -> Vectors | None:
        """None if the embedder is slow or down. It is then left alone for a while, so that turns do not each wait."""
        if time.monotonic() < self._resting_until:
            return None
        try:
            vector: Vectors = (await self._embed(session, [text], self._wait_seconds))[0]
        except Exception as error:
            if not isinstance(error, InvalidRequest | QuotaExceeded):
                self._resting_until = time.monotonic() + _REST_SECONDS
            logger.warning("The embedder failed (%s), so recall used keywords alone.", type(error).__name__)
            return None
        return vector

    async def _one_by_one(self, session: Session, texts: Sequence[str]) -> list[Vectors | InvalidRequest]:
        rows: list[Vectors | InvalidRequest] = []
        for text in texts:
            try:
                rows.extend(await self._embed(session, [text]))
            except InvalidRequest as refusal:
                rows.append(refusal)
        return rows

    async def _embed(self, session: Session, texts: Sequence[str], seconds: float | None = None) -> Vectors:
        heads = [head(text, _MOST_BYTES) for text in texts]
        return await self._calls.embed(session, self._embedder, heads, seconds)
