"""Long-term memory: what the turn pipeline, the search route and the worker call."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import inf

import numpy as np

from service.conversation.messages import Passage, StoredMessage
from service.conversation.options import ContextOptions
from service.conversation.sessions import Session, now
from service.conversation.settings import Settings
from service.providers.embedders import Embedder
from service.recall.analysis import Rows, analyse_aside
from service.recall.corpus import Corpus
from service.recall.embedding import Embedding
from service.recall.index import Index, extended_aside
from service.recall.indexer import Indexer
from service.recall.matching import PLACES, Floats, Mask, Matches, match
from service.recall.query import Query, read_query
from service.recall.selection import Choice, best_matches, choose, is_worth_a_look, narrowed
from service.recall.shelf import Shelf
from service.recall.store import Store
from service.recall.turn import Turn
from service.storage.database import Database
from service.storage.log import MessageLog
from service.tokens.counter import TokenCounter
from service.usage.model_calls import ModelCalls

_SCAN_SECONDS = 2.0
"""How long a turn reads history that the worker has not reached yet. The next turn goes on from there."""
_UNSTORED = -1
"""The owner of passages from messages that are not in the log yet."""


class Memory:
    def __init__(
        self, settings: Settings, database: Database, log: MessageLog, embedder: Embedder | None, calls: ModelCalls
    ) -> None:
        self._store = Store(database, log)
        self._embedding = Embedding(embedder, calls, settings.embedder_wait_seconds) if embedder else None
        self._shelf = Shelf(self._store, settings.recall_cache_mb)
        self._indexer = Indexer(self._store, self._shelf, self._embedding)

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
        turn = Turn(session, [*recent, *new], room)
        user = session.user if options.recall_scope == "user" else None
        if turn.opener is None or room <= 0:
            return ()
        recent, unstored = turn.stored(), turn.unstored()
        if user is not None:
            corpus = await self._shelf.of_user(session.tenant, user, session, recent, _SCAN_SECONDS)
        elif (unstored and turn.horizon()) or await self._is_worth_a_look(session, recent, turn):
            corpus = await self._shelf.of_session(session, recent, _SCAN_SECONDS)
        else:
            return ()

        index, stored = corpus.index, corpus.index.size
        if unstored:
            index = await extended_aside(index, [(await analyse_aside(unstored)).owned_by(_UNSTORED)])
        query = turn.query(index.speakers)
        reach = {span.owner: span.through for span in session.spans()}
        hide = _hiding(corpus, None if user is None else reach, turn.shown_from())
        if (found := await self._match(corpus, index, stored, session, query, hide)) is None:
            return ()
        choices, longest = choose(found[0], query, found[1], room)
        places = {(choice.owner, choice.seq) for choice in choices if choice.owner != _UNSTORED}
        messages = await self._shelf.messages(corpus, places, session)
        messages |= {(_UNSTORED, message.seq): message for message in unstored}
        return [
            narrowed(_passage(choice, message, reach), query, longest, counter)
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

    async def _is_worth_a_look(self, session: Session, recent: Sequence[StoredMessage], turn: Turn) -> bool:
        """This looks only at what has left the window, so new messages can wait and be indexed many at a time."""
        horizon = turn.horizon()
        if self._embedding or not horizon:
            return bool(horizon)
        corpus = self._shelf.at_hand(session, horizon) or await self._shelf.of_session(session, recent, _SCAN_SECONDS)
        return is_worth_a_look(corpus.index, turn.query(corpus.index.speakers), horizon)

    async def _search(self, corpus: Corpus, payer: Session, text: str, limit: int) -> list[Passage]:
        index = corpus.index
        query = read_query(text, now().date(), index.speakers)
        found = await self._match(corpus, index, index.size, payer, query, lambda rows: rows.seq < 0, PLACES + limit)
        if found is None:
            return []
        choices = best_matches(found[0], query, found[1], limit)
        seqs = defaultdict(list)
        for choice in choices:
            seqs[corpus.numbered[choice.owner].owner].append(choice.seq)
        read = {(each.owner, each.seq): each for each in (await self._store.messages_at(seqs) if seqs else ())}
        return [
            _passage(choice, message, {})
            for choice in choices
            if (message := read.get((corpus.numbered[choice.owner].owner, choice.seq)))
        ]

    async def _match(
        self,
        corpus: Corpus,
        index: Index,
        stored: int,
        payer: Session,
        query: Query,
        hide: Callable[[Rows], Mask],
        places: int = PLACES,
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
            matches = match(index, query, hide, (), places)
            return (matches, None) if matches else None
        async with corpus.lock:
            nearest = await vectors.nearest(vector, places // 2, stored)
            if (matches := match(index, query, hide, nearest, places)) is None:
                return None
            similarity = vectors.similarity(vector, matches.passages, stored)
        similarity[matches.hidden] = np.nan
        return matches, similarity


def _passage(choice: Choice, message: StoredMessage, reach: dict[str, int]) -> Passage:
    foreign = choice.owner != _UNSTORED and choice.seq > reach.get(message.owner, 0)
    return Passage(message, choice.start, choice.end, choice.tokens, choice.score, foreign)


def _hiding(corpus: Corpus, reach: dict[str, int] | None, shown_from: int) -> Callable[[Rows], Mask]:
    """`reach` says how far each owner's messages are this session's, where the corpus also holds others."""
    if reach is None:
        return lambda rows: rows.seq >= shown_from
    limits = np.zeros(len(corpus.numbered) + 1, np.int32)
    limits[_UNSTORED] = np.iinfo(np.int32).max
    for owner, through in reach.items():
        if source := corpus.sources.get(owner):
            limits[source.number] = through
    return lambda rows: (rows.seq >= shown_from) & (rows.seq <= limits[rows.owner])
