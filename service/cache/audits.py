"""The worker's part: it asks a share of the hits again, and embeds the entries whose turn could not."""

from dataclasses import asdict

from sqlalchemy import UpdateBase, delete, select, update

from service.cache.agreement import PARTLY, Agreement
from service.cache.entries import Entry, vector_columns
from service.cache.questions import Asked, unfit
from service.cache.reading import answer_terms
from service.cache.semantic import SemanticSearch
from service.cache.tables import audits, entries
from service.cache.verdicts import Verdict, recording
from service.cache.verifier import SAME_ANSWER
from service.conversation.errors import InvalidRequest
from service.conversation.messages import Message, text_of
from service.conversation.replies import Reply
from service.conversation.sessions import Session, new_id
from service.providers.models import Models
from service.storage.database import Database
from service.storage.writes import Binder, Write, hold_epoch, insert_row

_UNLIKE = 0.35


def _closing(bind: Binder) -> UpdateBase:
    return delete(audits).where(audits.c.id == bind("id"))


class Auditor:
    def __init__(self, database: Database, models: Models, search: SemanticSearch) -> None:
        self._database = database
        self._models = models
        self._search = search
        self._owed = 0.0

    def sample(self, session: Session, asked: Asked, served: Entry) -> Write | None:
        """Every so many hits, the order to ask this one again."""
        self._owed += self._search.settings.cache_audit_share
        if self._owed < 1:
            return None
        self._owed -= 1
        owner = {"tenant": session.tenant, "session_id": session.id, "epoch": session.epoch}
        return insert_row(audits, **owner, id=new_id("audit"), entry_id=served.id, asked=asdict(asked))

    async def work(self, session: Session) -> None:
        await self._embed_late(session)
        for order in await self._database.execute(select(audits).where(audits.c.session_id == session.id)):
            try:
                findings = await self._audit(session, Asked(**order.asked), order.entry_id)
            except InvalidRequest:  # It would be refused every time.
                findings = []
            await self._database.write(hold_epoch(session), Write(_closing, {"id": order.id}), *findings)

    async def _embed_late(self, session: Session) -> None:
        owed = entries.c.embedder == self._search.embedder.name, entries.c.embedded_at.is_(None)
        query = select(entries.c.id, entries.c.question).where(entries.c.session_id == session.id, *owed)
        for entry_id, question in await self._database.execute(query):
            columns = vector_columns(await self._search.embed(session, question))
            await self._database.execute(update(entries).where(entries.c.id == entry_id).values(columns))

    async def _audit(self, session: Session, asked: Asked, entry_id: str) -> list[Write]:
        """The fresh answer is kept too: where it disagrees, it stands against the same mistake from then on."""
        search = self._search
        if (served := await search.entries.get(entry_id)) is None:
            return []
        vector = await search.embed(session, asked.text)
        fresh = await self._ask_again(session, asked)
        if unfit(fresh):
            return [recording(session.tenant, "undecided")]
        agreement = (await search.shelves.near(asked.partition, vector)).agreement
        verdict = await self._judge(session, asked, served.reply, fresh, agreement)
        kept = search.entries.keeping(session, asked, fresh, search.embedder.name, vector)
        return [recording(session.tenant, verdict), kept]

    async def _ask_again(self, session: Session, asked: Asked) -> Reply:
        model = await self._models.get(asked.model)
        system: list[Message] = [{"role": "system", "content": asked.system}] if asked.system else []
        messages: list[Message] = [*system, {"role": "user", "content": asked.text}]
        return await self._search.calls.complete(session, "verifier", model, messages, asked.params, asked.output_cap)

    async def _judge(self, session: Session, asked: Asked, served: Reply, fresh: Reply, rule: Agreement) -> Verdict:
        first, second = text_of(served.message), text_of(fresh.message)
        if first == second:
            return "agreed"
        if verifier := self._search.verifier:
            same = await verifier.confirms(session, SAME_ANSWER, question=asked.text, first=first, second=second)
            return "agreed" if same else "disagreed"
        similarity = rule.similarity([answer_terms(first, asked.text), answer_terms(second, asked.text)])[0, 1]
        return "agreed" if similarity >= PARTLY else "disagreed" if similarity < _UNLIKE else "undecided"
