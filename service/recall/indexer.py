"""The index job, which stores each session's terms and vectors so that a cold replica can search at once."""

from collections.abc import AsyncIterator

from service.conversation.messages import StoredMessage, quotable_text
from service.conversation.sessions import Session, Span
from service.recall.embedding import TEXTS_A_CALL, Embedding
from service.recall.passages import Batch, analyse_offloaded, passage_ranges
from service.recall.store import TERMS, Segment, Store
from service.search.vectors import pack

_STEP, _IDLE_STEP = 64, 512
"""Messages between stored segments, for a session that recalls and for one that is only ever searched."""
_HEAVY_MESSAGE_TOKENS = 2000
"""Where messages are larger than this on average, each is stored at once: a step would be too much for a request."""
_OPEN_PASSAGES = 16
"""A segment takes in more until it has so many, so that a job on each turn does not leave a row for each."""
_JOBS_A_SWEEP = 2000

_SHORT_ANSWER, _OPENING = 500, 200
"""Characters. A longer answer says in its opening what it is about, and answers are most of a chat's text, so embedding
only that saves about three quarters of the cost. Keywords still reach every word."""


class Indexer:
    def __init__(self, store: Store, embedding: Embedding | None) -> None:
        self._store = store
        self._embedding = embedding
        self._swept_to: str | None = ""

    def is_due(self, session: Session, last_seq: int, *, recalls: bool) -> bool:
        if self._embedding:
            return last_seq > session.last_seq
        step = _step(session) if recalls else _IDLE_STEP
        return session.last_seq // step < last_seq // step

    async def run(self, session: Session) -> None:
        await self._store_terms(session)
        if self._embedding:
            await self._store_vectors(session, self._embedding)

    async def sweep(self) -> None:
        """Once in a process's life, a part at a time, find the sessions that a new model or format left behind."""
        if self._swept_to is not None:
            kind, lag = (self._embedding.kind, 0) if self._embedding else (TERMS, _IDLE_STEP)
            self._swept_to = await self._store.enqueue_where_behind(
                kind, lag, after_id=self._swept_to, limit=_JOBS_A_SWEEP
            )

    async def _store_terms(self, session: Session) -> None:
        last = await self._store.last_segment(TERMS, session)
        # A user's sessions are loaded together, and many short ones are too much for a request to read.
        step = 1 if session.user else _step(session)
        if (last.through_seq if last else session.fork_seq) // step >= session.last_seq // step:
            return
        async for span, messages in self._unread(session, last):
            batch = await analyse_offloaded(messages)
            after, before, replaced = span.after, _total(last), None
            if last and last.passages < _OPEN_PASSAGES and len(batch.table) < _OPEN_PASSAGES:
                after, before, replaced = last.after_seq, last.passages_before, last
                batch = Batch.joined([Batch.from_bytes(last.data, last.passages), batch])
            last = Segment(session.id, after, span.through, before, len(batch.table), batch.to_bytes())
            await self._store.save(session, TERMS, last, replaces=replaced)

    async def _store_vectors(self, session: Session, embedding: Embedding) -> None:
        last = await self._store.last_segment(embedding.kind, session)
        async for span, messages in self._unread(session, last):
            after = span.after
            texts: list[str] = []
            for message in (*messages, None):
                texts += embedded_texts(message) if message else ()
                through = message.seq if message else span.through
                if through > after and (message is None or len(texts) >= TEXTS_A_CALL):
                    data = [pack(row) for row in await embedding.of_passages(session, texts)]
                    last = await self._append(session, embedding.kind, last, Span(session.id, after, through), data)
                    after, texts = through, []

    async def _append(self, session: Session, kind: str, last: Segment | None, span: Span, new: list[bytes]) -> Segment:
        """A turn's few vectors join the segment before them, so that a long session is not thousands of rows."""
        if last and last.passages < _OPEN_PASSAGES and all(len(last.data) == last.passages * len(row) for row in new):
            count, data = last.passages + len(new), b"".join((last.data, *new))
            segment = Segment(session.id, last.after_seq, span.through, last.passages_before, count, data)
            await self._store.save(session, kind, segment, replaces=last)
        else:
            segment = Segment(session.id, span.after, span.through, _total(last), len(new), b"".join(new))
            await self._store.save(session, kind, segment)
        return segment

    async def _unread(self, session: Session, last: Segment | None) -> AsyncIterator[tuple[Span, list[StoredMessage]]]:
        own = Span(session.id, last.through_seq if last else session.fork_seq, session.last_seq)
        async for pieces in self._store.messages_in([own]):
            yield pieces[0]


def embedded_texts(message: StoredMessage) -> list[str]:
    """One for each of its passages."""
    text = quotable_text(message.body)
    most = _OPENING if message.role == "assistant" and len(text) > _SHORT_ANSWER else len(text)
    return [text[start : min(end, start + most)] for start, end in passage_ranges(text)]


def _step(session: Session) -> int:
    """Terms are stored whenever the log passes a multiple of this. A request reads the rest itself."""
    return 1 if session.history_tokens > _HEAVY_MESSAGE_TOKENS * session.last_seq else _STEP


def _total(last: Segment | None) -> int:
    return last.passages_before + last.passages if last else 0
