"""The search for an answer by meaning: embed the question, find its neighbours, decide, ask the verifier."""

import asyncio
import logging
from dataclasses import dataclass

from service.cache.decision import Limits, decide
from service.cache.entries import Entry, EntryStore, to_entry
from service.cache.error_rate import ErrorRates
from service.cache.indexes import PartitionIndexes
from service.cache.keys import CacheKey
from service.cache.verifier import SAME_QUESTION, Verifier
from service.conversation.errors import LongtalkError
from service.conversation.frozen import frozen
from service.conversation.messages import text_of
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.providers.embedders import Embedder
from service.search.vectors import Vectors
from service.usage.model_calls import ModelCalls

log = logging.getLogger(__name__)

_LOADING_SECONDS = 30
"""Extra wait for a local embedder's first call, which loads the model."""
_VERIFIER_SECONDS = 10
"""Past this, asking the model itself would have been as quick."""
_WORTH_VERIFYING = 0.85
"""Least similarity for a miss to be put to the verifier. Below it, too few are confirmed to pay for the call."""
_VERIFIABLE_MISSES = ("too_little_evidence", "different_word")


@frozen
class Lookup:
    """The result of looking a question up."""

    reason: str
    entry: Entry | None = None
    """Set on a hit."""
    similarity: float | None = None
    vector: Vectors | None = None


@dataclass(slots=True)
class SemanticSearch:
    """Finds a cached answer to the same question in other words."""

    settings: Settings
    embedder: Embedder
    entries: EntryStore
    indexes: PartitionIndexes
    error_rates: ErrorRates
    verifier: Verifier | None
    calls: ModelCalls
    _has_waited: bool = False

    async def find(self, session: Session, key: CacheKey, threshold: float | None) -> Lookup:
        """Look the question up. A failing embedder or verifier makes a miss, never a failed turn."""
        loading = not self._has_waited and self.embedder.name.startswith("local:")
        try:
            seconds = self.settings.embedder_wait_seconds + (_LOADING_SECONDS if loading else 0)
            vector = await self.embed(session, key.text, seconds)
        except Exception as error:
            log.warning("The cache got no vector from %s (%s).", self.embedder.name, _cause(error))
            return Lookup("embedder_failed")
        finally:
            self._has_waited = True
        limits = Limits(self.settings.cache_threshold if threshold is None else threshold, self.settings.cache_margin)
        limits = limits.tightened(await self.error_rates.tightening(session.tenant))
        nearby = await self.indexes.near(key.partition, vector)
        decision = decide(key.text, vector, nearby.neighbours, nearby.agreement, limits)
        if (best := decision.neighbour) is None:
            return Lookup(decision.reason, vector=vector)
        reason, entry = decision.reason, to_entry(nearby.rows[best.id])
        if self.verifier and (decision.hit or (reason in _VERIFIABLE_MISSES and best.similarity >= _WORTH_VERIFYING)):
            reason = await self._verify(self.verifier, session, key, best.question, entry)
            return Lookup(reason, entry if reason == "verified" else None, best.similarity, vector)
        return Lookup(reason, entry if decision.hit else None, best.similarity, vector)

    async def embed(self, session: Session, text: str, seconds: float | None = None) -> Vectors:
        vector: Vectors = (await self.calls.embed(session, self.embedder, [text], seconds))[0]
        return vector

    async def _verify(self, verifier: Verifier, session: Session, key: CacheKey, question: str, entry: Entry) -> str:
        case = {"cached_question": question, "cached_answer": text_of(entry.reply.message), "new_question": key.text}
        try:
            async with asyncio.timeout(_VERIFIER_SECONDS):
                if not await verifier.confirms(session, SAME_QUESTION, **case):
                    return "verifier_refused"
        except (TimeoutError, LongtalkError) as error:
            log.warning("The cache's verifier failed (%s).", _cause(error))
            return "verifier_failed"
        # It may have been erased or marked wrong while the verifier thought.
        return "verified" if await self.entries.get(entry.id) == entry else "no_match"


def _cause(error: Exception) -> str:
    """A name for the error that is safe to log: a provider's words can quote the question."""
    return error.code if isinstance(error, LongtalkError) else type(error).__name__
