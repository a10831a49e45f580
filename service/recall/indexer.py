"""The worker's part: storing each session's terms and vectors."""

import asyncio
from collections.abc import AsyncIterator

from service.conversation.messages import StoredMessage, text_of
from service.conversation.sessions import Session, Span
from service.recall.analysis import Batch, analyse_aside, passage_ranges
from service.recall.embedding import TEXTS_A_CALL, Embedding
from service.recall.shelf import Shelf
from service.recall.store import TERMS, Segment, Store
from service.recall.vectors import STORED_AS

_STEP = 64
_IDLE_STEP = 512
_HEAVY_MESSAGE_TOKENS = 2000
_OPEN_PASSAGES = 16
_OWED_A_SWEEP = 2000

# A long answer says in its opening what it is about, and answers are most of a chat's text: this saves about three
# quarters of the embedding. Keywords still reach every word.
_SHORT_ANSWER = 500
_OPENING = 200


class Indexer:
    def __init__(self, store: Store, shelf: Shelf, embedding: Embedding | None) -> None:
        self._store = store
        self._shelf = shelf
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
                kind, lag, after_id=self._swept_to, limit=_OWED_A_SWEEP
            )

    async def _store_terms(self, session: Session) -> None:
        last = await self._store.last_segment(TERMS, session)
        if (last.through_seq if last else session.fork_seq) // _step(session) >= session.last_seq // _step(session):
            return
        async for span, batch in self._analysed(session, last):
            last = Segment(session.id, span.after, span.through, _total(last), len(batch.table), batch.to_bytes())
            await self._store.save(session, TERMS, last)

    async def _analysed(self, session: Session, last: Segment | None) -> AsyncIterator[tuple[Span, Batch]]:
        """What this process's turns have analysed is taken from their index, if that leaves less than a step."""
        after = last.through_seq if last else session.fork_seq
        corpus = self._shelf.at_hand(session, max(after, session.last_seq - _step(session)) + 1)
        if corpus and corpus.index.size and session.last_seq - after <= _IDLE_STEP:
            through = min(corpus.sources[session.id].indexed_through, session.last_seq)
            yield Span(session.id, after, through), await asyncio.to_thread(corpus.index.batch, after, through)
        else:
            async for span, messages in self._unread(session, last):
                yield span, await analyse_aside(messages)

    async def _store_vectors(self, session: Session, embedding: Embedding) -> None:
        last = await self._store.last_segment(embedding.kind, session)
        async for span, messages in self._unread(session, last):
            after = span.after
            texts: list[str] = []
            for message in (*messages, None):
                texts += embedded_texts(message) if message else ()
                through = message.seq if message else span.through
                if through > after and (message is None or len(texts) >= TEXTS_A_CALL):
                    data = [row.astype(STORED_AS).tobytes() for row in await embedding.of_passages(session, texts)]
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
    text = text_of(message.body)
    most = _OPENING if message.role == "assistant" and len(text) > _SHORT_ANSWER else len(text)
    return [text[start : min(end, start + most)] for start, end in passage_ranges(text)]


def _step(session: Session) -> int:
    """Terms are stored whenever the log passes a multiple of this. A request reads the rest itself."""
    return 1 if session.history_tokens > _HEAVY_MESSAGE_TOKENS * session.last_seq else _STEP


def _total(last: Segment | None) -> int:
    return last.passages_before + last.passages if last else 0
