"""Searches a corpus by keywords and, with an embedder, by meaning too."""

from service.conversation.sessions import Session
from service.recall.corpus import Corpus
from service.recall.embedding import Embedding
from service.recall.index import Index
from service.recall.index_cache import IndexCache
from service.recall.matching import SEEDS, Matches, match
from service.recall.priors import Floats
from service.recall.query import Query
from service.recall.store import Store


class Searcher:
    def __init__(self, store: Store, cache: IndexCache, embedding: Embedding | None) -> None:
        self._store = store
        self._cache = cache
        self._embedding = embedding

    async def match(
        self, corpus: Corpus, index: Index, stored: int, payer: Session, query: Query, seeds: int = SEEDS
    ) -> tuple[Matches, Floats | None] | None:
        """The matches, with their cosines if there are any. Only the first `stored` passages may have vectors."""
        if not index.size or not (query.terms or query.periods):
            return None
        vector = None
        if self._embedding:
            async with corpus.lock:
                await corpus.catch_up_vectors(self._store, self._embedding.kind)
            self._cache.resize(corpus)
            if corpus.vectors:
                vector = await self._embedding.of_query(payer, query.text)
        if vector is None or (vectors := corpus.vectors) is None or len(vector) != vectors.width:
            matches = match(index, query, (), seeds)
            return (matches, None) if matches else None
        async with corpus.lock:
            matches = match(index, query, await vectors.nearest(vector, seeds // 2, stored), seeds)
            return (matches, vectors.similarity(vector, matches.passages, stored)) if matches else None
