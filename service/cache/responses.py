"""The response cache: what the turn pipeline and the worker call.

An answer is served only from a row that is read during the lookup, and that committed with its own turn.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from service.cache.audits import Auditor
from service.cache.eligibility import MAX_QUESTION_CHARACTERS, reply_exclusion
from service.cache.entries import Entry, EntryStore, count_hit
from service.cache.error_rate import ErrorRates
from service.cache.in_flight import InFlightQuestions
from service.cache.indexes import PartitionIndexes
from service.cache.keys import CacheRequest, TurnKeys, keys_for
from service.cache.normal_form import is_verbatim
from service.cache.semantic import Lookup, SemanticSearch
from service.cache.verifier import Verifier
from service.conversation.frozen import frozen
from service.conversation.replies import Reply
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.providers.embedders import Embedder
from service.providers.models import Models
from service.storage.database import Database
from service.storage.writes import Write
from service.usage.model_calls import ModelCalls

Generate = Callable[[], Awaitable[Reply]]

_NO_EMBEDDER = {"mode": "exact", "notice": "There is no embedder (LONGTALK_EMBEDDER), so semantic behaves as exact."}


@frozen
class CacheOutcome:
    """A turn's reply, with what the cache reports and writes for it."""

    reply: Reply
    """On a hit, its usage is that of the original call."""
    report: dict[str, Any]
    writes: Sequence[Write] = ()
    """To commit with the turn."""
    needs_job: bool = False


class ResponseCache:
    """Looks a turn up, and on a miss has it answered and stores the answer."""

    def __init__(
        self, settings: Settings, database: Database, models: Models, embedder: Embedder | None, calls: ModelCalls
    ) -> None:
        self.entries = EntryStore(settings, database)
        self.error_rates = ErrorRates(database, settings.cache_error_target)
        self._in_flight = InFlightQuestions(settings, database, self.entries)
        self._search: SemanticSearch | None = None
        self._auditor: Auditor | None = None
        if embedder:
            indexes = PartitionIndexes(database, embedder.name, settings.cache_max_entries)
            verifier = Verifier(name, models, calls) if (name := settings.cache_verifier_model) else None
            self._search = SemanticSearch(settings, embedder, self.entries, indexes, self.error_rates, verifier, calls)
            self._auditor = Auditor(database, models, self._search)

    async def answer(self, request: CacheRequest, generate: Generate) -> CacheOutcome:
        """A cached reply, or else that of `generate`, which is called at most once."""
        keys = keys_for(request)
        if isinstance(keys, str):
            outcome = CacheOutcome(await generate(), {"hit": False, "reason": keys, "stored": False})
        else:
            outcome = await self._answer(request, keys, generate)
        mode = request.options.mode
        in_force = _NO_EMBEDDER if mode == "semantic" and self._search is None else {"mode": mode}
        return replace(outcome, report=outcome.report | in_force)

    async def look_up(self, request: CacheRequest, keys: TurnKeys) -> Lookup:
        lookup = await self._find(request, keys)
        if lookup.entry and await self._is_wrong(request, keys, lookup.entry.reply, lookup.entry.question):
            return replace(lookup, reason="marked_wrong", entry=None)
        return lookup

    async def work(self, session: Session) -> None:
        if self._auditor:
            await self._auditor.work(session)

    async def maintain(self) -> None:
        await self.entries.trim()
        await self._in_flight.expire()
        await self.error_rates.expire()

    async def aclose(self) -> None:
        await self._in_flight.aclose()
        if self._search:
            await self._search.indexes.aclose()

    async def _find(self, request: CacheRequest, keys: TurnKeys) -> Lookup:
        shared, own = keys.shared, keys.own
        for key in (own, shared) if shared and shared is not own else (own,):
            if entry := await self.entries.find(key):
                return Lookup("marked_wrong") if entry.wrong else Lookup("exact", entry)
        if shared is None:
            return Lookup("depends_on_history")
        if search := self._search_for(request, keys):
            return await search.find(request.session, shared, request.options.threshold)
        return Lookup("no_match")

    async def _answer(self, request: CacheRequest, keys: TurnKeys, generate: Generate) -> CacheOutcome:
        lookup = await self.look_up(request, keys)
        if lookup.entry:
            return self._serve(request, keys, lookup, lookup.entry)
        # Only an answer without history can be shared, and a session has one turn at a time.
        if keys.own.scope == "session":
            return await self._store(request, keys, lookup, await generate())
        async with self._in_flight.hold(keys.own) as claim:
            if claim:
                outcome = await self._store(request, keys, lookup, await generate())
                claim.will_commit = bool(outcome.writes)
                return outcome
        if (entry := await self._in_flight.wait(keys.own)) and not await self._is_wrong(request, keys, entry.reply):
            return self._serve(request, keys, Lookup("in_flight"), entry)
        return await self._store(request, keys, lookup, await generate())

    async def _is_wrong(self, request: CacheRequest, keys: TurnKeys, reply: Reply, *other_questions: str) -> bool:
        return await self.entries.was_marked_wrong(request.session.tenant, reply, keys.own.text, *other_questions)

    def _search_for(self, request: CacheRequest, keys: TurnKeys) -> SemanticSearch | None:
        text = keys.own.text
        wanted = request.options.mode == "semantic" and len(text) <= MAX_QUESTION_CHARACTERS and not is_verbatim(text)
        return self._search if wanted else None

    def _serve(self, request: CacheRequest, keys: TurnKeys, lookup: Lookup, entry: Entry) -> CacheOutcome:
        audit = None
        if self._auditor and keys.shared and lookup.similarity is not None:
            audit = self._auditor.sample(request.session, keys.shared, entry)
        report = {"hit": True, **_report_of(lookup), "entry_id": entry.id}
        return CacheOutcome(entry.reply, report, [count_hit(entry), *([audit] if audit else [])], needs_job=bool(audit))

    async def _store(self, request: CacheRequest, keys: TurnKeys, lookup: Lookup, reply: Reply) -> CacheOutcome:
        report = {"hit": False, **_report_of(lookup)}
        if reason := reply_exclusion(reply):
            return CacheOutcome(reply, report | {"reason": reason, "stored": False})
        if await self._is_wrong(request, keys, reply):
            return CacheOutcome(reply, report | {"reason": "marked_wrong", "stored": False})
        search = None if request.has_history else self._search_for(request, keys)
        embedder, vector = (search.embedder.name, lookup.vector) if search else (None, None)
        insert = self.entries.insert_entry(request.session, keys.own, reply, embedder, vector)
        return CacheOutcome(reply, report | {"stored": True}, [insert], needs_job=bool(search) and vector is None)


def _report_of(lookup: Lookup) -> dict[str, Any]:
    similarity = {} if lookup.similarity is None else {"similarity": min(1.0, round(lookup.similarity, 3))}
    return {"reason": lookup.reason, **similarity}
