"""The search for an answer by meaning: embed the question, find its neighbours, apply the rule, ask the verifier."""

import asyncio
import logging
from dataclasses import dataclass

from service.cache.agreement import Matrix
from service.cache.entries import Entries, Entry, to_entry
from service.cache.questions import Asked
from service.cache.rule import Rule, choose
from service.cache.shelves import Shelves
from service.cache.verdicts import Verdicts
from service.cache.verifier import SAME_QUESTION, Verifier
from service.conversation.errors import LongtalkError
from service.conversation.messages import text_of
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.providers.embedders import Embedder
from service.usage.model_calls import ModelCalls

log = logging.getLogger(__name__)

_LOADING_SECONDS = 30
_VERIFIER_SECONDS = 10
_WORTH_VERIFYING = 0.85
_OPEN_TO_A_VERIFIER = ("too_little_evidence", "different_word")


@dataclass(frozen=True, slots=True)
class Finding:
    reason: str
    entry: Entry | None = None
    """Set on a hit."""
    similarity: float | None = None
    vector: Matrix | None = None


@dataclass(slots=True)
class SemanticSearch:
    settings: Settings
    embedder: Embedder
    entries: Entries
    shelves: Shelves
    verdicts: Verdicts
    verifier: Verifier | None
    calls: ModelCalls
    _has_waited: bool = False

    async def find(self, session: Session, asked: Asked, threshold: float | None) -> Finding:
        """A failing embedder or verifier makes a miss, never a failed turn."""
        # A local model loads at its first use.
        loading = not self._has_waited and self.embedder.name.startswith("local:")
        try:
            seconds = self.settings.embedder_wait_seconds + (_LOADING_SECONDS if loading else 0)
            vector = await self.embed(session, asked.text, seconds)
        except Exception as error:
            log.warning("The cache got no vector from %s (%s).", self.embedder.name, _cause(error))
            return Finding("embedder_failed")
        finally:
            self._has_waited = True
        rule = Rule(self.settings.cache_threshold if threshold is None else threshold, self.settings.cache_margin)
        rule = rule.tightened(await self.verdicts.tightening(session.tenant))
        nearby = await self.shelves.near(asked.partition, vector)
        choice = choose(asked.text, vector, nearby.neighbours, nearby.agreement, rule)
        if (best := choice.neighbour) is None:
            return Finding(choice.reason, vector=vector)
        reason, entry = choice.reason, to_entry(nearby.rows[best.id])
        if self.verifier and (choice.hit or (reason in _OPEN_TO_A_VERIFIER and best.similarity >= _WORTH_VERIFYING)):
            reason = await self._verify(self.verifier, session, asked, best.question, entry)
            return Finding(reason, entry if reason == "verified" else None, best.similarity, vector)
        return Finding(reason, entry if choice.hit else None, best.similarity, vector)

    async def embed(self, session: Session, text: str, seconds: float | None = None) -> Matrix:
        vector: Matrix = (await self.calls.embed(session, self.embedder, [text], seconds))[0]
        return vector

    async def _verify(self, verifier: Verifier, session: Session, asked: Asked, question: str, entry: Entry) -> str:
        case = {"cached_question": question, "cached_answer": text_of(entry.reply.message), "new_question": asked.text}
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
    """A provider's words can quote the question."""
    return error.code if isinstance(error, LongtalkError) else type(error).__name__
