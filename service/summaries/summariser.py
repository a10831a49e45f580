"""The summary jobs. The watermark passes only messages that were read, and moves only by compare-and-set."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime

from service.context.shares import Shares
from service.conversation.chapters import Chapter
from service.conversation.errors import InvalidRequest, LongtalkError
from service.conversation.messages import StoredMessage
from service.conversation.options import ContextOptions
from service.conversation.sessions import Session, Summary, new_id, now
from service.conversation.settings import Settings
from service.jobs.store import enqueue
from service.providers.models import Models
from service.storage.database import Database
from service.storage.log import MessageLog
from service.storage.sessions import Sessions
from service.storage.summaries import Source
from service.storage.writes import Write
from service.summaries import policy
from service.summaries.drafts import Drafts
from service.summaries.outline import Outline, unedited
from service.summaries.revision import Revision, count_tokens
from service.summaries.store import SummaryStore
from service.summaries.writer import SummaryWriter
from service.usage.model_calls import ModelCalls


class Summariser:
    """Decides when a summary job is due, runs it, and stores corrections."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        sessions: Sessions,
        log: MessageLog,
        store: SummaryStore,
        models: Models,
        calls: ModelCalls,
    ) -> None:
        self._settings = settings
        self._database = database
        self._sessions = sessions
        self._log = log
        self._store = store
        self._models = models
        self._calls = calls
        self._proven: set[str] = set()

    async def job_if_due(
        self, session: Session, options: ContextOptions, shares: Shares | None, newest: StoredMessage | None = None
    ) -> Write | None:
        """The summary job that is due once `session` is committed, given the shares of the turn that commits it."""
        if not options.summarises:
            return None
        try:
            shares = shares or await self._standing_shares(session)
        except LongtalkError:
            # Messages are stored even while the provider is out of reach. The job retries, and shows why it fails.
            return enqueue(session, "summary") if policy.is_due(self._settings, session, 0) else None
        room = policy.room_of(shares)
        if not policy.is_due(self._settings, session, shares.recent, room):
            return None
        if newest and policy.can_wait(session, newest, room):
            return None
        return enqueue(session, "summary", asdict(shares))

    async def summarise(self, session: Session, shares: Shares | None = None, failures: int = 0) -> None:
        """Write the chapters that are due, and those that an erase has taken, as one new version."""
        shares = shares or await self._standing_shares(session)
        if not shares.summary:
            return
        through = session.summary_through
        if policy.is_due(self._settings, session, shares.recent, policy.room_of(shares)):
            through = await self._fold_through(session, shares)
        current = await self._store.current(session)
        chapters = current.chapters if current else ()
        if not Outline(chapters, shares.summary).gaps(through):
            return
        drafts = Drafts(self._database, session, "summary")
        revision = await self._revision(drafts, current, chapters, shares, failures)
        try:
            await revision.cover(session, through)
            await revision.fit()
        except LongtalkError:
            # The chapters that were written serve prompts while the rest is retried.
            await self._save(session, revision, "rolling")
            raise
        await self._save(session, revision, "rolling", drafts.clear())

    async def rebuild(self, session: Session, failures: int = 0, asked_at: str | None = None) -> None:
        """Read the whole history again. The old summary stands until the new one covers as much.

        A correction made after `asked_at`, an ISO time, is the operator's last word, and ends the rebuild.
        """
        since = datetime.fromisoformat(asked_at) if asked_at else now()
        shares = await self._standing_shares(session, even_unused=True)
        through = session.summary_through or await self._fold_through(session, shares)
        drafts = Drafts(self._database, session, "rebuild")
        revision = await self._revision(drafts, await self._store.current(session), (), shares, failures)
        reached = None
        while not await self._store.corrected_since(session, since):
            if reached == through:
                await self._save(session, revision, "rebuild", drafts.clear())
                return
            await revision.cover(session, through)
            await revision.fit()
            # The summary job may have gone further meanwhile. After an erase the old row stays, so that saving fails.
            latest, reached = await self._sessions.get(None, session.id), through
            if latest.epoch == session.epoch:
                session, through = latest, max(through, latest.summary_through)
        await self._database.write(drafts.clear())

    async def correct(self, session: Session, text: str, through_seq: int | None) -> Session:
        """Store the operator's text as the next version. Chapters that it leaves unchanged stay the model's."""
        through = session.summary_through if through_seq is None else through_seq
        if not session.summary_through <= through <= session.last_seq:
            raise InvalidRequest(
                f"`through_seq` must lie between {session.summary_through} and {session.last_seq}.", param="through_seq"
            )
        counter, current = await self._models.counter(session.model), await self._store.current(session)
        chapters = current.chapters if current else ()
        before, text, after = unedited(chapters, text, keep_end=through == session.summary_through)
        edited = chapters[len(before) : len(chapters) - len(after)]
        added, as_of = 0, edited[-1].as_of if edited else session.created_at
        async for batch in self._log.batches(session, after=session.summary_through, through=through):
            added, as_of = added + count_tokens(batch, counter), batch[-1].created_at
        chapter = Chapter(
            new_id("chap"),
            after_seq=before[-1].through_seq if before else 0,
            through_seq=after[0].after_seq if after else through,
            text=text,
            tokens=counter.text(text),
            covered_tokens=sum(each.covered_tokens for each in edited) + added,
            as_of=as_of,
            by_hand=True,
        )
        summary = Summary.of([*before, chapter, *after], covered_tokens=session.summary_covered_tokens + added)
        return await self._store.save(session, summary, "manual", [chapter])

    async def _revision(
        self, drafts: Drafts, current: Summary | None, chapters: Sequence[Chapter], shares: Shares, failures: int
    ) -> Revision:
        settings, session = self._settings, drafts.session
        model = await self._models.get(settings.summary_model or session.model)
        earlier = "\n".join(each.text for each in current.chapters if not each.by_hand) if current else ""
        writer = SummaryWriter(
            settings, self._calls, drafts, model, earlier=earlier, proven=self._proven, is_retry=failures > 0
        )
        share = min(shares.summary, settings.summary_max_tokens)
        return Revision(chapters, share, self._log, writer, await self._models.counter(session.model))

    async def _save(self, session: Session, revision: Revision, source: Source, *also: Write) -> None:
        if revision.written:
            newly_covered = sum(tokens for seq, tokens in revision.batches if seq > session.summary_through)
            covered = session.summary_covered_tokens + newly_covered
            summary = Summary.of(revision.chapters, covered_tokens=covered)
            await self._store.save(session, summary, source, revision.written, *also)

    async def _standing_shares(self, session: Session, *, even_unused: bool = False) -> Shares:
        options = self._settings.options_for(session.tenant, session.options).context
        if even_unused and not options.summarises:
            options = options.model_copy(update={"strategy": "summary"})
        return policy.standing_shares(self._settings, session, options, await self._models.get(session.model))

    async def _fold_through(self, session: Session, shares: Shares) -> int:
        keep = policy.tokens_to_keep(self._settings, session, shares.recent)
        limit, room = keep // 16 + 16, policy.room_of(shares)
        while True:
            newest = await self._log.read(session, after=session.summary_through, limit=limit, newest_first=True)
            if step := policy.first_kept_step(newest, room):
                return step - 1
            start = policy.first_kept(newest, keep, room)
            tokens = sum(message.tokens for message in newest)
            if len(newest) < limit or (start and start > newest[-1].seq and tokens > keep):
                return start - 1 if start else session.summary_through
            limit *= 4
