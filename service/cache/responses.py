"""The response cache: what the turn pipeline and the worker call.

An answer is served only from a row that is read during the lookup, and that committed with its own turn.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from service.cache.audits import Auditor
from service.cache.claims import Claims
from service.cache.entries import Entries, Entry, count_hit
from service.cache.questions import LONGEST_QUESTION, Placing, Question, place, unfit
from service.cache.semantic import Finding, SemanticSearch
from service.cache.shelves import Shelves
from service.cache.verdicts import Verdicts
from service.cache.verifier import Verifier
from service.conversation.replies import Reply
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.providers.embedders import Embedder
from service.providers.models import Models
from service.storage.database import Database
from service.storage.writes import Write
from service.usage.model_calls import ModelCalls

__all__ = ["Outcome", "Question", "ResponseCache"]

Generate = Callable[[], Awaitable[Reply]]

_NO_EMBEDDER = {"mode": "exact", "notice": "There is no embedder (LONGTALK_EMBEDDER), so semantic behaves as exact."}


@dataclass(frozen=True, slots=True)
class Outcome:
    reply: Reply
    """On a hit, its usage is that of the original call."""
    report: dict[str, Any]
    writes: Sequence[Write] = ()
    """To commit with the turn."""
    owes_job: bool = False


class ResponseCache:
    def __init__(
        self, settings: Settings, database: Database, models: Models, embedder: Embedder | None, calls: ModelCalls
    ) -> None:
        self.entries = Entries(settings, database)
        self.verdicts = Verdicts(database, settings.cache_error_target)
        self._claims = Claims(settings, database, self.entries)
        self._search: SemanticSearch | None = None
        self._auditor: Auditor | None = None
        if embedder:
            shelves = Shelves(database, embedder.name, settings.cache_max_entries)
            verifier = Verifier(name, models, calls) if (name := settings.cache_verifier_model) else None
            self._search = SemanticSearch(settings, embedder, self.entries, shelves, self.verdicts, verifier, calls)
            self._auditor = Auditor(database, models, self._search)

    async def answer(self, question: Question, generate: Generate) -> Outcome:
        """A cached reply, or else that of `generate`, which is called at most once."""
        placing = place(question)
        if isinstance(placing, str):
            outcome = Outcome(await generate(), {"hit": False, "reason": placing, "stored": False})
        else:
            outcome = await self._answer(question, placing, generate)
        mode = question.options.mode
        in_force = _NO_EMBEDDER if mode == "semantic" and self._search is None else {"mode": mode}
        return replace(outcome, report=outcome.report | in_force)

    async def look_up(self, question: Question, placing: Placing) -> Finding:
        shared, home = placing.shared, placing.home
        for asked in (home, shared) if shared and shared is not home else (home,):
            if entry := await self.entries.find(asked):
                return Finding("marked_wrong") if entry.wrong else Finding("exact", entry)
        if shared is None:
            return Finding("depends_on_history")
        if search := self._search_for(question, placing):
            return await search.find(question.session, shared, question.options.threshold)
        return Finding("no_match")

    async def work(self, session: Session) -> None:
        if self._auditor:
            await self._auditor.work(session)

    async def maintain(self) -> None:
        await self.entries.trim()
        await self._claims.expire()
        await self.verdicts.expire()

    async def aclose(self) -> None:
        await self._claims.aclose()
        if self._search:
            await self._search.shelves.aclose()

    async def _answer(self, question: Question, placing: Placing, generate: Generate) -> Outcome:
        finding = await self.look_up(question, placing)
        if finding.entry:
            return self._serve(question, placing, finding, finding.entry)
        # Only an answer without history can be shared, and a session has one turn at a time.
        if placing.home.scope == "session":
            return self._keep(question, placing, finding, await generate())
        async with self._claims.hold(placing.home) as claim:
            if claim:
                outcome = self._keep(question, placing, finding, await generate())
                claim.will_commit = bool(outcome.writes)
                return outcome
        if entry := await self._claims.wait(placing.home):
            return self._serve(question, placing, Finding("in_flight"), entry)
        return self._keep(question, placing, finding, await generate())

    def _search_for(self, question: Question, placing: Placing) -> SemanticSearch | None:
        wanted = question.options.mode == "semantic" and len(placing.home.text) <= LONGEST_QUESTION
        return self._search if wanted else None

    def _serve(self, question: Question, placing: Placing, finding: Finding, entry: Entry) -> Outcome:
        audit = None
        if self._auditor and placing.shared and finding.similarity is not None:
            audit = self._auditor.sample(question.session, placing.shared, entry)
        report = {"hit": True, **_explained(finding), "entry_id": entry.id}
        return Outcome(entry.reply, report, [count_hit(entry), *([audit] if audit else [])], owes_job=bool(audit))

    def _keep(self, question: Question, placing: Placing, finding: Finding, reply: Reply) -> Outcome:
        report = {"hit": False, **_explained(finding)}
        if objection := unfit(reply):
            return Outcome(reply, report | {"reason": objection, "stored": False})
        search = None if question.has_history else self._search_for(question, placing)
        embedder, vector = (search.embedder.name, finding.vector) if search else (None, None)
        kept = self.entries.keeping(question.session, placing.home, reply, embedder, vector)
        return Outcome(reply, report | {"stored": True}, [kept], owes_job=bool(search) and vector is None)


def _explained(finding: Finding) -> dict[str, Any]:
    similarity = {} if finding.similarity is None else {"similarity": min(1.0, round(finding.similarity, 3))}
    return {"reason": finding.reason, **similarity}
