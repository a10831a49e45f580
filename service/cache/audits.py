"""The cache's background job: it asks a share of the hits again, and embeds the entries whose turn could not."""

from dataclasses import asdict

from sqlalchemy import UpdateBase, delete, select, update

from service.cache.agreement import AGREEMENT_BEGINS, Agreement
from service.cache.analysis import answer_terms
from service.cache.eligibility import reply_exclusion
from service.cache.entries import Entry, vector_columns
from service.cache.error_rate import Verdict, count_verdict
from service.cache.keys import CacheKey
from service.cache.semantic import SemanticSearch
from service.cache.tables import audits, entries
from service.cache.verifier import SAME_ANSWER
from service.conversation.errors import InvalidRequest
from service.conversation.messages import Message, text_of
from service.conversation.replies import Reply
from service.conversation.sessions import Session, new_id
from service.providers.models import Models
from service.storage.database import Database
from service.storage.writes import Binder, Write, hold_epoch, insert_row
from service.usage.payer import mark_progress

_DISAGREEMENT_BELOW = 0.35
"""Similarity of two answers, where 1 is usual for two wordings of one. Above it, words alone cannot tell."""


def _delete_audit(bind: Binder) -> UpdateBase:
    return delete(audits).where(audits.c.id == bind("id"))


class Auditor:
    """Samples hits in a turn, and checks them in the worker."""

    def __init__(self, database: Database, models: Models, search: SemanticSearch) -> None:
        self._database = database
        self._models = models
        self._search = search
        self._audits_due = 0.0

    def sample(self, session: Session, key: CacheKey, served: Entry) -> Write | None:
        """The write that queues an audit, for every so many hits."""
        self._audits_due += self._search.settings.cache_audit_share
        if self._audits_due < 1:
            return None
        self._audits_due -= 1
        owner = {"tenant": session.tenant, "session_id": session.id, "epoch": session.epoch}
        return insert_row(audits, **owner, id=new_id("audit"), entry_id=served.id, asked=asdict(key))

    async def work(self, session: Session) -> None:
        await self._embed_late(session)
        for audit in await self._database.execute(select(audits).where(audits.c.session_id == session.id)):
            try:
                writes = await self._audit(session, CacheKey(**audit.asked), audit.entry_id)
            except InvalidRequest:  # It would be refused every time.
                writes = []
            await self._database.write(hold_epoch(session), Write(_delete_audit, {"id": audit.id}), *writes)
            mark_progress()

    async def _embed_late(self, session: Session) -> None:
        pending = entries.c.embedder == self._search.embedder.name, entries.c.embedded_at.is_(None)
        query = select(entries.c.id, entries.c.question).where(entries.c.session_id == session.id, *pending)
        for entry_id, question in await self._database.execute(query):
            columns = vector_columns(await self._search.embed(session, question))
            await self._database.execute(update(entries).where(entries.c.id == entry_id).values(columns))
            mark_progress()

    async def _audit(self, session: Session, key: CacheKey, entry_id: str) -> list[Write]:
        """Ask again and judge. The fresh answer is stored too: if it disagrees, it votes against the same mistake."""
        search = self._search
        if (served := await search.entries.get(entry_id)) is None:
            return []
        vector = await search.embed(session, key.text)
        fresh = await self._ask_again(session, key)
        if reply_exclusion(fresh):
            return [count_verdict(session.tenant, "undecided")]
        agreement = (await search.indexes.near(key.partition, vector)).agreement
        verdict = await self._judge(session, key, served.reply, fresh, agreement)
        insert = search.entries.insert_entry(session, key, fresh, search.embedder.name, vector)
        return [count_verdict(session.tenant, verdict), insert]

    async def _ask_again(self, session: Session, key: CacheKey) -> Reply:
        model = await self._models.get(key.model)
        system: list[Message] = [{"role": "system", "content": key.system}] if key.system else []
        messages: list[Message] = [*system, {"role": "user", "content": key.text}]
        return await self._search.calls.complete(session, "verifier", model, messages, key.params, key.output_cap)

    async def _judge(
        self, session: Session, key: CacheKey, served: Reply, fresh: Reply, agreement: Agreement
    ) -> Verdict:
        first, second = text_of(served.message), text_of(fresh.message)
        if first == second:
            return "agreed"
        if verifier := self._search.verifier:
            same = await verifier.confirms(session, SAME_ANSWER, question=key.text, first=first, second=second)
            return "agreed" if same else "disagreed"
        similarity = agreement.similarity([answer_terms(first, key.text), answer_terms(second, key.text)])[0, 1]
        if similarity >= AGREEMENT_BEGINS:
            return "agreed"
        return "disagreed" if similarity < _DISAGREEMENT_BELOW else "undecided"
