"""The summary jobs. A watermark passes only whole blocks that were read, and moves only by compare-and-set."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import asdict, replace

from service.context.shares import Shares
from service.conversation.errors import InvalidRequest, LongtalkError
from service.conversation.messages import StoredMessage
from service.conversation.options import ContextOptions
from service.conversation.sessions import Session, Summary
from service.conversation.settings import Settings
from service.jobs.store import Run, enqueue
from service.providers.models import Models
from service.storage.log import MessageLog
from service.storage.sessions import Sessions
from service.storage.writes import Write
from service.summaries import policy
from service.summaries.dialogue import blocks, pieces, transcribe
from service.summaries.store import SummaryStore
from service.summaries.writer import SummaryWriter
from service.usage.model_calls import ModelCalls


class Summariser:
    def __init__(
        self,
        settings: Settings,
        sessions: Sessions,
        log: MessageLog,
        store: SummaryStore,
        models: Models,
        calls: ModelCalls,
    ) -> None:
        self._settings = settings
        self._sessions = sessions
        self._log = log
        self._store = store
        self._models = models
        self._calls = calls

    async def owed(self, session: Session, options: ContextOptions, shares: Shares | None) -> Write | None:
        """The job that `session` will owe once it is committed, given the shares of the turn that commits it."""
        if not options.summarises:
            return None
        try:
            shares = shares or await self._standing_shares(session)
        except LongtalkError:
            # Messages are stored even while the provider is out of reach. The job retries, and shows why it fails.
            return enqueue(session, "summary") if policy.is_due(self._settings, session, 0) else None
        return (
            enqueue(session, "summary", asdict(shares))
            if policy.is_due(self._settings, session, shares.recent)
            else None
        )

    async def advance(self, session: Session, run: Run) -> None:
        await self.summarise(session, Shares(**run.payload) if run.payload else None, run.failures)

    async def summarise(self, session: Session, shares: Shares | None = None, failures: int = 0) -> None:
        shares = shares or await self._standing_shares(session)
        if not shares.summary or not policy.is_due(self._settings, session, shares.recent):
            return
        through = await self._fold_through(session, shares)
        previous = await self._store.current(session)
        async for summary in self._fold(session, previous, through, shares, failures):
            session = await self._store.save(session, summary, "rolling")

    async def rebuild(self, session: Session, failures: int = 0) -> None:
        """Read the whole history again. The old summary stands until the new one covers as much."""
        shares = await self._standing_shares(session, even_unused=True)
        through = session.summary_through or await self._fold_through(session, shares)
        summary = None
        while through > (summary.through_seq if summary else 0):
            reached = summary
            async for summary in self._fold(session, reached, through, shares, failures):  # noqa: B007 (only the last is kept)
                pass
            latest = await self._sessions.get(None, session.id)
            if latest.epoch != session.epoch or summary is reached:
                break
            session, through = latest, latest.summary_through
        if summary:
            await self._store.save(session, summary, "rebuild")

    async def correct(self, session: Session, text: str, through_seq: int | None) -> Session:
        """Store the operator's own text as the next version. Later summaries build on it."""
        through = session.summary_through if through_seq is None else through_seq
        if not session.summary_through <= through <= session.last_seq:
            raise InvalidRequest(
                f"`through_seq` must lie between {session.summary_through} and {session.last_seq}.", param="through_seq"
            )
        tokens = (await self._models.counter(session.model)).text(text)
        previous = await self._store.current(session) or _nothing(session)
        summary = replace(previous, text=text, tokens=tokens, through_seq=through)
        async for batch in self._log.batches(session, after=previous.through_seq, through=through):
            covered = summary.covered_tokens + sum(message.tokens for message in batch)
            summary = replace(summary, covered_tokens=covered, as_of=batch[-1].created_at)
        return await self._store.save(session, summary, "manual")

    async def _standing_shares(self, session: Session, *, even_unused: bool = False) -> Shares:
        options = self._settings.options_for(session.tenant, session.options).context
        if even_unused and not options.summarises:
            options = options.model_copy(update={"strategy": "summary"})
        return policy.standing_shares(session, options, await self._models.get(session.model))

    async def _fold_through(self, session: Session, shares: Shares) -> int:
        keep = policy.tokens_to_keep(self._settings, session, shares.recent)
        limit = keep // 16 + 16
        while True:
            newest = await self._log.read(session, after=session.summary_through, limit=limit, newest_first=True)
            start = policy.first_kept(newest, keep)
            if len(newest) < limit or (start and sum(message.tokens for message in newest) > keep):
                return start - 1 if start else session.summary_through
            limit *= 4

    async def _fold(
        self, session: Session, previous: Summary | None, through: int, shares: Shares, failures: int
    ) -> AsyncIterator[Summary]:
        """A summary for each stretch of blocks that the summariser's window holds."""
        model = await self._models.get(self._settings.summary_model or session.model)
        writer = SummaryWriter(self._settings, self._calls, session, model, shares.summary, failures)
        counter = await self._models.counter(session.model)
        summary = previous or _nothing(session)
        room = writer.room(summary.text)
        async for stretch in self._stretches(session, summary.through_seq, through, room):
            dialogue = await asyncio.to_thread(
                lambda s: list(pieces(transcribe(s, counter), room, writer.counter)), stretch
            )
            text = summary.text
            for piece in dialogue:
                text = await writer.fold(text, piece)
            covered = sum(
                message.tokens if message.counter == counter.name else counter.message(message.body)
                for message in stretch
            )
            summary = replace(
                summary,
                text=text,
                tokens=counter.text(text),
                through_seq=stretch[-1].seq,
                covered_tokens=summary.covered_tokens + covered,
                as_of=stretch[-1].created_at,
            )
            yield summary

    async def _stretches(
        self, session: Session, after: int, through: int, room: int
    ) -> AsyncIterator[list[StoredMessage]]:
        stretch: list[StoredMessage] = []
        filled = 0
        async for block in blocks(self._log.batches(session, after=after, through=through)):
            tokens = sum(message.tokens for message in block)
            if stretch and filled + tokens > room:
                yield stretch
                stretch, filled = [], 0
            stretch += block
            filled += tokens
        if stretch:
            yield stretch


def _nothing(session: Session) -> Summary:
    return Summary(text="", through_seq=0, version=0, tokens=0, covered_tokens=0, as_of=session.created_at)
