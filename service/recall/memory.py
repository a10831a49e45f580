"""Long-term memory: what the composer, the search route and the worker call."""

from math import inf

from service.conversation.messages import Passage
from service.conversation.options import ContextOptions
from service.conversation.sessions import Session, now
from service.conversation.settings import Settings
from service.providers.embedders import Embedder
from service.recall.corpus import Corpus
from service.recall.embedding import Embedding
from service.recall.index_cache import IndexCache
from service.recall.indexer import Indexer
from service.recall.matching import SEEDS
from service.recall.query import read_query
from service.recall.recollector import Recollection, Recollector
from service.recall.searcher import Searcher
from service.recall.selection import best_matches
from service.recall.store import Store
from service.recall.turn import Turn
from service.storage.database import Database
from service.tokens.counter import TokenCounter
from service.usage.model_calls import ModelCalls

_SCAN_SECONDS = 2.0
"""How long a turn reads history that the worker has not reached yet. The next turn goes on from there."""


class Memory:
    def __init__(self, settings: Settings, database: Database, embedder: Embedder | None, calls: ModelCalls) -> None:
        self._store = Store(database)
        embedding = Embedding(embedder, calls, settings.embedder_wait_seconds) if embedder else None
        self._cache = IndexCache(self._store, settings.recall_cache_mb)
        self._searcher = Searcher(self._store, self._cache, embedding)
        self._indexer = Indexer(self._store, embedding)

    @property
    def nbytes(self) -> int:
        """What its indexes and texts take in this process."""
        return self._cache.nbytes

    async def recollect(self, turn: Turn, options: ContextOptions, counter: TokenCounter) -> Recollection:
        """The kept words and recalled passages that this turn's prompt may use."""
        session = turn.session
        user = session.user if options.recall_scope == "user" else None
        if turn.at < 0 or turn.room <= 0 or not (turn.searched_through or user):
            return Recollection()
        if user is not None:
            corpus = await self._cache.of_user(session.tenant, user, session, turn.stored, _SCAN_SECONDS)
        else:
            cached = self._cache.cached(session, turn.searched_through)
            corpus = cached or await self._cache.of_session(session, turn.stored, _SCAN_SECONDS)
        return await Recollector(self._cache, self._searcher, corpus, turn, counter).recollect()

    async def search_session(self, session: Session, text: str, limit: int) -> list[Passage]:
        """The messages that match, best first, each with its best passage."""
        return await self._search(await self._cache.of_session(session, (), inf), text, limit)

    async def search_user(self, tenant: str, user: str, text: str, limit: int) -> list[Passage]:
        return await self._search(await self._cache.of_user(tenant, user, None, (), inf), text, limit)

    def index_due(self, session: Session, last_seq: int, options: ContextOptions) -> bool:
        """Whether a commit that moves the log from `session.last_seq` to `last_seq` enqueues an index job."""
        return self._indexer.is_due(session, last_seq, recalls=options.strategy == "memory")

    async def index(self, session: Session) -> None:
        await self._indexer.run(session)

    async def maintain(self) -> None:
        await self._indexer.sweep()

    async def _search(self, corpus: Corpus, text: str, limit: int) -> list[Passage]:
        index = corpus.index
        query = read_query(text, now().date(), index.speakers)
        found = corpus.newest and await self._searcher.match(
            corpus, index, index.size, corpus.newest, query, SEEDS + limit
        )
        if not found:
            return []
        hits = best_matches(found[0], query, found[1], limit)
        seqs: dict[str, list[int]] = {}
        for hit in hits:
            seqs.setdefault(corpus.numbered[hit.owner].owner, []).append(hit.seq)
        read = {(each.owner, each.seq): each for each in (await self._store.messages_at(seqs) if seqs else ())}
        return [
            Passage(message, hit.start, hit.end, hit.tokens, score)
            for hit, score in hits.items()
            if (message := read.get((corpus.numbered[hit.owner].owner, hit.seq)))
        ]
