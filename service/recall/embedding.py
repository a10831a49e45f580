"""Recall's use of the embedder: every call is booked, and no turn depends on one."""

import asyncio
import logging
import time
from collections.abc import Sequence

from service.conversation.sessions import Session
from service.providers.embedders import Embedder, Vectors
from service.recall.store import vectors_of
from service.usage.ledger import Ledger

_REST_SECONDS = 5

logger = logging.getLogger(__name__)


class Embedding:
    def __init__(self, embedder: Embedder, ledger: Ledger, wait_seconds: float) -> None:
        self.kind = vectors_of(embedder.name)
        self._embedder = embedder
        self._ledger = ledger
        self._wait_seconds = wait_seconds
        self._resting_until = 0.0

    async def of_texts(self, session: Session, texts: Sequence[str], seconds: float | None = None) -> Vectors:
        async with asyncio.timeout(seconds):
            vectors, used = await self._embedder.embed(texts)
        if used.prompt_tokens:
            await self._ledger.book(session, "embedding", self._embedder.name.partition(":")[2], used)
        return vectors

    async def of_query(self, session: Session, text: str) -> Vectors | None:
        """None if the embedder is slow or down. It is then left alone for a while, so that turns do not each wait."""
        if time.monotonic() < self._resting_until:
            return None
        try:
            vector: Vectors = (await self.of_texts(session, [text], self._wait_seconds))[0]
        except Exception as error:
            self._resting_until = time.monotonic() + _REST_SECONDS
            logger.warning("The embedder failed (%s); recall uses keywords alone for now.", type(error).__name__)
            return None
        return vector
