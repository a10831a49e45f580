"""The corpora and message texts that a process keeps, within a set size."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter

from cachetools import LRUCache

from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, Span
from service.recall.corpus import Corpus, Key
from service.recall.store import Store
from service.recall.texts import Place, Texts, words_alone

_SMALL_MESSAGES = 1500
_SMALL_TOKENS = 60_000


class Shelf:
    """Corpora and their texts share the room, and what was used longest ago goes first.

    One corpus of more than half the room stands beside the shelf. On it, other sessions would push it off between its
    turns, and each of those would load it all again.
    """

    def __init__(self, store: Store, megabytes: int) -> None:
        self._store = store
        self._room = megabytes * 2**20
        self._kept: LRUCache[object, Corpus | Texts] = LRUCache(self._room, attrgetter("nbytes"))
        self._outsize: Corpus | None = None

    @property
    def nbytes(self) -> int:
        return int(self._kept.currsize) + (self._outsize.nbytes if self._outsize else 0)

    def at_hand(self, session: Session, through_seq: int) -> Corpus | None:
        """The session's corpus as it stands, if it reaches that far."""
        corpus = self._corpus((session.id,))
        return corpus if corpus and corpus.has_indexed(session, through_seq) else None

    async def of_session(self, session: Session, recent: Sequence[StoredMessage], seconds: float) -> Corpus:
        key = (session.id,)
        if not session.last_seq:
            return Corpus(key)
        corpus = self._corpus(key) or self._renew(key)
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
        corpus = self._corpus(key) or self._renew(key)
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
        if corpus is self._outsize or not corpus.numbered or self._corpus(corpus.key) not in (corpus, None):
            return
        if corpus.nbytes <= self._room // 2:
            self._kept[corpus.key] = corpus
            return
        self._kept.pop(corpus.key, None)
        displaced, self._outsize = self._outsize, corpus
        if displaced and displaced.nbytes <= self._room:
            self._kept[displaced.key] = displaced

    async def messages(self, corpus: Corpus, places: Collection[Place], session: Session) -> dict[Place, StoredMessage]:
        """Those that have not been erased, with their words alone."""
        kept = self._texts(corpus).messages
        found = {place: message for place in places if (message := kept.get(place))}
        if len(found) < len(places):
            absent: dict[str, list[int]] = defaultdict(list)
            for number, seq in set(places) - found.keys():
                absent[corpus.numbered[number].owner].append(seq)
            found |= self._keep(corpus, await self._read(corpus, absent, session))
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
            if taken := await corpus.catch_up(self._store, recent, seconds):
                self._keep(corpus, taken)
        finally:
            self.reweigh(corpus)

    def _corpus(self, key: Key) -> Corpus | None:
        found = self._outsize if self._outsize and self._outsize.key == key else self._kept.get(key)
        return found if isinstance(found, Corpus) else None

    def _texts(self, corpus: Corpus) -> Texts:
        found = self._kept.get(corpus.texts_key)
        return found if isinstance(found, Texts) else Texts(self._room // 4)

    def _renew(self, key: Key) -> Corpus:
        if old := self._corpus(key):
            self._kept.pop(old.texts_key, None)
            if old is self._outsize:
                self._outsize = None
        corpus = self._kept[key] = Corpus(key)
        return corpus

    def _keep(self, corpus: Corpus, messages: Iterable[StoredMessage]) -> dict[Place, StoredMessage]:
        placed = {(corpus.sources[each.owner].number, each.seq): words_alone(each) for each in messages}
        texts = self._texts(corpus)
        for place, message in placed.items():
            texts.add(place, message)
        self._kept[corpus.texts_key] = texts
        return placed
