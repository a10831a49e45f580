"""Long-term memory: what the turn pipeline, the search route and the worker call."""

import asyncio
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from math import inf
from operator import attrgetter

import numpy as np

from service.conversation.messages import Passage, StoredMessage, text_of
from service.conversation.options import ContextOptions
from service.conversation.sessions import Session, now
from service.conversation.settings import Settings
from service.providers.embedders import Embedder
from service.recall.analysis import Rows, analyse_aside
from service.recall.corpus import Corpus
from service.recall.embedding import Embedding
from service.recall.index import Index
from service.recall.indexer import Indexer
from service.recall.matching import Floats, Mask, Matches, match
from service.recall.query import Query, read_query
from service.recall.selection import best_matches, choose, narrowed
from service.recall.shelf import Shelf
from service.recall.store import Store
from service.storage.database import Database
from service.storage.log import MessageLog
from service.tokens.counter import TokenCounter
from service.usage.ledger import Ledger

_SCAN_SECONDS = 2.0
"""How long a turn reads history that the worker has not reached yet. The next turn goes on from there."""
_NEAREST = 24
_INLINE_VECTOR_BYTES = 2**21
_UNSTORED = -1
"""The owner of passages from messages that are not in the log yet."""


class Memory:
    def __init__(
        self, settings: Settings, database: Database, log: MessageLog, embedder: Embedder | None, ledger: Ledger
    ) -> None:
        self._store = Store(database)
        self._embedding = Embedding(embedder, ledger, settings.embedder_wait_seconds) if embedder else None
        self._indexer = Indexer(self._store, self._embedding)
        self._shelf = Shelf(self._store, settings.recall_cache_mb)

    @property
    def nbytes(self) -> int:
        """What its indexes and texts take in this process."""
        return self._shelf.nbytes

    async def passages(
        self,
        session: Session,
        *,
        recent: Sequence[StoredMessage],
        new: Sequence[StoredMessage],
        options: ContextOptions,
        room: int,
        counter: TokenCounter,
    ) -> Sequence[Passage]:
        """What is worth recalling for this turn, best first. `recent` may end with messages that are not stored yet."""
        log = [*recent, *new]
        turn = _last_user_message(log, len(log))
        unstored = log[bisect_right(log, session.last_seq, key=attrgetter("seq")) : max(turn, 0)]
        user = session.user if options.recall_scope == "user" else None
        history = session.history_tokens + sum([message.tokens for message in unstored])
        if turn < 0 or room <= 0 or (user is None and not session.summary_through and history <= room // 2):
            return ()

        if user is None:
            corpus = await self._shelf.of_session(session, recent, _SCAN_SECONDS)
        else:
            corpus = await self._shelf.of_user(session.tenant, user, session, recent, _SCAN_SECONDS)
        index, stored = corpus.index, corpus.index.size
        if unstored:
            batch = (await analyse_aside(unstored)).owned_by(_UNSTORED)
            index = await asyncio.to_thread(index.extended, batch) if len(unstored) > 200 else index.extended(batch)
        opened = turn
        while (
            opened and log[opened - 1].seq > session.last_seq and turn - opened < 3 and log[opened - 1].role == "user"
        ):
            opened -= 1
        asked = "\n".join([text_of(message.body) for message in log[opened : turn + 1]])
        earlier = (log[at] for at in range(opened - 1, -1, -1))
        query = read_query(asked, log[turn].created_at.date(), index.speakers, earlier)

        reach = {span.owner: span.through for span in session.spans()}
        hide = _hiding(corpus, reach if user else None, _shown_from(log, turn, room))
        if (found := await self._match(corpus, index, stored, session, query, hide)) is None:
            return ()
        choices, longest = choose(found[0], query, found[1], room)
        places = {(choice.owner, choice.seq) for choice in choices if choice.owner != _UNSTORED}
        messages = await self._shelf.messages(corpus, places, session)
        messages |= {(_UNSTORED, message.seq): message for message in unstored}
        return [
            narrowed(choice, message, query, longest, choice.owner >= 0 and choice.seq > reach.get(message.owner, 0))
            for choice in choices
            if (message := messages.get((choice.owner, choice.seq)))
        ]

    async def search_session(self, session: Session, text: str, limit: int) -> list[Passage]:
        """The messages that match, best first, each with its best passage."""
        return await self._search(await self._shelf.of_session(session, (), inf), session, text, limit)

    async def search_user(self, tenant: str, user: str, text: str, limit: int) -> list[Passage]:
        corpus = await self._shelf.of_user(tenant, user, None, (), inf)
        if not corpus.numbered:
            return []
        newest = corpus.numbered[-1].owner
        return await self._search(corpus, Session(newest, tenant, "", newest), text, limit)

    def index_due(self, session: Session, last_seq: int, options: ContextOptions) -> bool:
        """Whether a commit that moves the log from `session.last_seq` to `last_seq` owes an index job."""
        return self._indexer.is_due(session, last_seq, recalls=options.strategy == "memory")

    async def index(self, session: Session) -> None:
        await self._indexer.run(session)

    async def maintain(self) -> None:
        await self._indexer.sweep()

    async def _search(self, corpus: Corpus, payer: Session, text: str, limit: int) -> list[Passage]:
        index = corpus.index
        query = read_query(text, now().date(), index.speakers)
        if (found := await self._match(corpus, index, index.size, payer, query, lambda rows: rows.seq < 0)) is None:
            return []
        choices = best_matches(found[0], query, found[1], limit)
        seqs = defaultdict(list)
        for choice in choices:
            seqs[corpus.numbered[choice.owner].owner].append(choice.seq)
        read = {(each.owner, each.seq): each for each in (await self._store.messages_at(seqs) if seqs else ())}
        return [
            Passage(message, choice.start, choice.end, choice.tokens, choice.score)
            for choice in choices
            if (message := read.get((corpus.numbered[choice.owner].owner, choice.seq)))
        ]

    async def _match(
        self, corpus: Corpus, index: Index, stored: int, payer: Session, query: Query, hide: Callable[[Rows], Mask]
    ) -> tuple[Matches, Floats | None] | None:
        """The first `stored` passages of `index` are the corpus's own, and may have vectors."""
        if not index.size or not (query.terms or query.periods):
            return None
        vector = None
        if self._embedding:
            async with corpus.lock:
                await corpus.catch_up_vectors(self._store, self._embedding.kind)
            self._shelf.reweigh(corpus)
            if corpus.vectors:
                vector = await self._embedding.of_query(payer, query.text)
        if vector is None or (vectors := corpus.vectors) is None or len(vector) != vectors.width:
            matches = match(index, query, hide)
            return (matches, None) if matches else None
        async with corpus.lock:
            if vectors.nbytes > _INLINE_VECTOR_BYTES:
                nearest = await asyncio.to_thread(vectors.nearest, vector, _NEAREST)
            else:
                nearest = vectors.nearest(vector, _NEAREST)
            if (matches := match(index, query, hide, [passage for passage in nearest if passage < stored])) is None:
                return None
            likeness = vectors.likeness(vector, matches.passages, stored)
        likeness[matches.hidden] = np.nan
        return matches, likeness


def _last_user_message(log: Sequence[StoredMessage], before: int) -> int:
    at = before - 1
    while at >= 0 and log[at].role != "user":
        at -= 1
    return at


def _shown_from(log: Sequence[StoredMessage], turn: int, room: int) -> int:
    """The seq from which the prompt is sure to hold everything: the open turn, and the last exchange if it is small."""
    exchange = max(_last_user_message(log, turn), 0)
    return log[exchange if sum([message.tokens for message in log[exchange:turn]]) <= room // 2 else turn].seq


def _hiding(corpus: Corpus, reach: dict[str, int] | None, shown_from: int) -> Callable[[Rows], Mask]:
    """`reach` says how far each owner's messages are this session's, where the corpus also holds others."""
    if reach is None:
        return lambda rows: rows.seq >= shown_from
    limits = np.zeros(len(corpus.numbered) + 1, np.int32)
    limits[_UNSTORED] = np.iinfo(np.int32).max
    for owner, through in reach.items():
        limits[corpus.sources[owner].number] = through
    return lambda rows: (rows.seq >= shown_from) & (rows.seq <= limits[rows.owner])
