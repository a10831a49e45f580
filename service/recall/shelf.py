"""The corpora and message texts that a process keeps, within a set size."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from sys import getsizeof

from cachetools import LRUCache

from service.conversation.messages import StoredMessage, text_of
from service.conversation.sessions import Session, Span
from service.recall.corpus import Corpus, Key
from service.recall.store import Store

Place = tuple[int, int]
"""A source's number in its corpus, and a seq."""

_MESSAGE_BYTES = 750
_SMALL_MESSAGES = 1500
_SMALL_TOKENS = 60_000


class Shelf:
    def __init__(self, store: Store, megabytes: int) -> None:
        self._store = store
        for_texts = megabytes * 2**20 // 5
        for_corpora = 4 * for_texts
        # A corpus that is larger than the whole shelf is kept by itself: the other choice is to load it every turn.
        self._corpora: LRUCache[Key, Corpus] = LRUCache(for_corpora, lambda corpus: min(corpus.nbytes, for_corpora))
        self._texts: LRUCache[tuple[str, int, int], StoredMessage] = LRUCache(for_texts, _size)

    @property
    def nbytes(self) -> int:
        return int(self._corpora.currsize + self._texts.currsize)

    def at_hand(self, session: Session, through_seq: int) -> Corpus | None:
        """The session's corpus as it stands, if it reaches that far."""
        corpus = self._corpora.get((session.id,))
        return corpus if corpus and corpus.has_indexed(session, through_seq) else None

    async def of_session(self, session: Session, recent: Sequence[StoredMessage], seconds: float) -> Corpus:
        key = (session.id,)
        if not session.last_seq:
            return Corpus(key)
        corpus = self._corpora.get(key) or self._renew(key)
        async with corpus.lock:
            if corpus.admit(session):
                await self._catch_up(corpus, recent, seconds)
                return corpus
        self._renew(key)
        return await self.of_session(session, recent, seconds)

    async def of_user(
        self, tenant: str, user: str, session: Session | None, recent: Sequence[StoredMessage], seconds: float
    ) -> Corpus:
        """`session` is the one whose turn it is. It may not be stored yet."""
        key, own = (tenant, user), [session] if session else []
        but = session.id if session else ""
        stamp = await self._store.stamp_of(tenant, user, but)
        corpus = self._corpora.get(key) or self._renew(key)
        async with corpus.lock:
            if stamp == corpus.stamp and all(map(corpus.admit, own)):
                await self._catch_up(corpus, recent, seconds)
                return corpus
        everyone = [*await self._store.sessions_of(tenant, user, but), *own]
        while True:
            async with corpus.lock:
                if corpus.is_within(everyone):
                    # Rows read at different moments can differ in epoch; then the next turn reads them again.
                    admitted = [corpus.admit(each) for each in everyone]
                    corpus.stamp = stamp if all(admitted) else ()
                    await self._catch_up(corpus, recent, seconds)
                    return corpus
            corpus = self._renew(key)

    def reweigh(self, corpus: Corpus) -> None:
        if self._corpora.get(corpus.key, corpus) is corpus and corpus.numbered:
            self._corpora[corpus.key] = corpus

    async def messages(self, corpus: Corpus, places: Collection[Place], session: Session) -> dict[Place, StoredMessage]:
        """Those that have not been erased, with their words alone."""
        found: dict[Place, StoredMessage] = {}
        absent: dict[str, list[int]] = defaultdict(list)
        for place in places:
            source = corpus.numbered[place[0]]
            if message := self._texts.get((source.owner, source.epoch, place[1])):
                found[place] = message
            else:
                absent[source.owner].append(place[1])
        if absent:
            for message in self._keep(corpus, await self._read(corpus, absent, session)):
                found[corpus.sources[message.owner].number, message.seq] = message
        return found

    async def _read(self, corpus: Corpus, absent: dict[str, list[int]], session: Session) -> list[StoredMessage]:
        """A short session is read whole, once, so that its later turns need no query."""
        is_small = session.last_seq <= _SMALL_MESSAGES and session.history_tokens <= _SMALL_TOKENS
        spans: list[Span] = session.spans()
        if corpus.is_prefetched or not is_small or not absent.keys() <= {span.owner for span in spans}:
            return await self._store.messages_at(absent)
        corpus.is_prefetched = True
        whole = [each async for pieces in self._store.messages_in(spans) for _, read in pieces for each in read]
        reach = {span.owner: span.through for span in spans}
        if beyond := {owner: seqs for owner, seqs in absent.items() if max(seqs) > reach[owner]}:
            whole += await self._store.messages_at(beyond)
        return whole

    async def _catch_up(self, corpus: Corpus, recent: Sequence[StoredMessage], seconds: float) -> None:
        try:
            self._keep(corpus, await corpus.catch_up(self._store, recent, seconds))
        finally:
            self.reweigh(corpus)

    def _renew(self, key: Key) -> Corpus:
        corpus = self._corpora[key] = Corpus(key)
        return corpus

    def _keep(self, corpus: Corpus, messages: Iterable[StoredMessage]) -> list[StoredMessage]:
        kept = [_words_alone(message) for message in messages]
        for message in kept:
            if _size(message) <= self._texts.maxsize // 2:
                self._texts[message.owner, corpus.sources[message.owner].epoch, message.seq] = message
        return kept


def _words_alone(message: StoredMessage) -> StoredMessage:
    body = message.body
    if len(body) == 2 and isinstance(body.get("content"), str):
        return message
    named = {"name": body["name"]} if "name" in body else {}
    return replace(message, body={"role": body["role"], "content": text_of(body), **named})


def _size(message: StoredMessage) -> int:
    return _MESSAGE_BYTES + getsizeof(message.body["content"])
