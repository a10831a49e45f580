"""The process's cache of corpora, and of the texts and choices that come from them, within a set size."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cachetools import LRUCache

from service.conversation.messages import Passage, StoredMessage
from service.conversation.sessions import Session, Span
from service.recall.corpus import Corpus, Key
from service.recall.passages import Hit
from service.recall.store import Store
from service.recall.texts import Place, Texts, words_alone
from service.storage.activity import Activity, changed_since

_READ_AHEAD = 1000
"""Messages. A turn that has to read texts reads so many more, until all are at hand."""


class _Memo(NamedTuple):
    inputs: Hashable
    value: Any
    nbytes: int


class IndexCache:
    """What was used longest ago goes first.

    One corpus larger than half the cache is held outside it. Inside, other sessions would evict it between its turns,
    and each of those would load it all again.
    """

    def __init__(self, store: Store, megabytes: int) -> None:
        self._store = store
        self._room = megabytes * 2**20
        self._held: LRUCache[object, Corpus | Texts | _Memo] = LRUCache(self._room, lambda each: each.nbytes)
        self._oversized: Corpus | None = None

    @property
    def nbytes(self) -> int:
        return int(self._held.currsize) + (self._oversized.nbytes if self._oversized else 0)

    def cached(self, session: Session, through_seq: int) -> Corpus | None:
        """The session's corpus as it stands, if it reaches that far."""
        corpus = self._corpus((session.id,))
        return corpus if corpus and corpus.has_indexed(session, through_seq) else None

    async def of_session(self, session: Session, recent: Sequence[StoredMessage], seconds: float) -> Corpus:
        key = (session.id,)
        if not session.last_seq:
            return Corpus(key)
        corpus = self._corpus(key) or self._from_parent(session) or self._renew(key)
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
        activity = await self._store.activity_of(tenant, user)
        corpus = self._corpus(key) or self._renew(key)
        async with corpus.lock:
            if (changed := changed_since(corpus.activity, activity)) is not None:
                at_hand = {each.id: each.updated_at.timestamp() for each in own}
                unread = [each.session_id for each in changed if each.changed_at > at_hand.get(each.session_id, 0)]
                others = await self._store.sessions_with_ids(unread)
                if await self._admit(corpus, [*others, *own], activity, but, recent, seconds):
                    return corpus
        everyone = [*await self._store.sessions_of(tenant, user), *own]
        while True:
            async with corpus.lock:
                if corpus.is_within(everyone):
                    await self._admit(corpus, everyone, activity, but, recent, seconds)
                    return corpus
            corpus = self._renew(key)

    async def _admit(
        self,
        corpus: Corpus,
        sessions: Sequence[Session],
        activity: Sequence[Activity],
        but: str,
        recent: Sequence[StoredMessage],
        seconds: float,
    ) -> bool:
        """Index these of a user's sessions, which were read after `activity`. False if one has had an erase."""
        if not all(map(corpus.admit, sessions)):
            return False
        corpus.activity = activity
        corpus.stamp = (but, len(corpus.epochs), *[each for each in activity if each.session_id != but])
        await self._catch_up(corpus, recent, seconds)
        return True

    def resize(self, corpus: Corpus) -> None:
        """Account for a corpus that has grown."""
        if corpus is self._oversized or not corpus.numbered or self._corpus(corpus.key) not in (corpus, None):
            return
        if corpus.nbytes <= self._room // 2:
            self._held[corpus.key] = corpus
            return
        self._held.pop(corpus.key, None)
        displaced, self._oversized = self._oversized, corpus
        if displaced and displaced.nbytes <= self._room:
            self._held[displaced.key] = displaced

    def passages(self, corpus: Corpus, session: Session) -> Mapping[Hit, Passage]:
        """Those that the session's earlier turns have read."""
        return self._texts(corpus).passages[_viewer(corpus, session)]

    def keep_passages(self, corpus: Corpus, session: Session, passages: dict[Hit, Passage]) -> None:
        texts = self._texts(corpus)
        texts.add_passages(_viewer(corpus, session), passages)
        self._held[corpus.generation] = texts

    def read_ahead_limit(self, corpus: Corpus) -> int:
        """The seq through which a turn that starts now may read ahead."""
        return self._texts(corpus).read_through + _READ_AHEAD

    async def messages(
        self, corpus: Corpus, places: Collection[Place], session: Session, ahead_through: int
    ) -> dict[Place, StoredMessage]:
        """Those that have not been erased, with their words alone."""
        found = self._texts(corpus).find(places)
        if len(found) < len(places):
            await self._read_ahead(corpus, session, min(ahead_through, session.last_seq))
            found |= self._texts(corpus).find(places)
        if len(found) < len(places):
            absent: dict[str, list[int]] = defaultdict(list)
            for number, seq in set(places) - found.keys():
                absent[corpus.numbered[number].owner].append(seq)
            found |= self._keep(corpus, await self._store.messages_at(absent))
        return found

    def memo(self, corpus: Corpus, name: Hashable, inputs: Hashable) -> Any:
        """What was last set under this name, if it was made from the same inputs; else None."""
        memo = self._held.get((corpus.generation, name))
        return memo.value if isinstance(memo, _Memo) and memo.inputs == inputs else None

    def set_memo(self, corpus: Corpus, name: Hashable, inputs: Hashable, value: Any, nbytes: int) -> None:
        with suppress(ValueError):  # It is larger than the whole cache.
            self._held[corpus.generation, name] = _Memo(inputs, value, nbytes)

    async def _read_ahead(self, corpus: Corpus, session: Session, through: int) -> None:
        """If all of a session's texts fit, its later turns should need no query."""
        texts = self._texts(corpus)
        if texts.read_through < through and texts.could_hold(session):
            spans = [
                Span(span.owner, span.after, texts.last_missing(corpus.sources[span.owner].number, span))
                for span in corpus.spans(session, texts.read_through, through)
            ]
            read = [each async for pieces in self._store.messages_in(spans) for _, part in pieces for each in part]
            self._keep(corpus, read)
            self._texts(corpus).read_through = through

    async def _catch_up(self, corpus: Corpus, recent: Sequence[StoredMessage], seconds: float) -> None:
        is_cold = not corpus.index.size
        try:
            at_hand = await corpus.catch_up(self._store, recent, seconds)
            if is_cold:
                at_hand = [each for each in recent if each.owner in corpus.sources]
            if at_hand:
                self._keep(corpus, at_hand)
        finally:
            self.resize(corpus)

    def _corpus(self, key: Key) -> Corpus | None:
        found = self._oversized if self._oversized and self._oversized.key == key else self._held.get(key)
        return found if isinstance(found, Corpus) else None

    def _texts(self, corpus: Corpus) -> Texts:
        found = self._held.get(corpus.generation)
        return found if isinstance(found, Texts) else Texts(self._room // 4)

    def _from_parent(self, fork: Session) -> Corpus | None:
        """A fork also takes its parent's texts away, since most parents are not continued."""
        parent = self._corpus((fork.parent_id or "",)) if fork.is_fresh_fork else None
        if not (parent and (corpus := parent.for_fork(fork))):
            return None
        if isinstance(texts := self._held.pop(parent.generation, None), Texts):
            texts.cut(corpus.numbered[-1].through)
            self._held[corpus.generation] = texts
        self.resize(corpus)
        return corpus

    def _renew(self, key: Key) -> Corpus:
        if old := self._corpus(key):
            self._held.pop(old.generation, None)
            if old is self._oversized:
                self._oversized = None
        corpus = self._held[key] = Corpus(key)
        return corpus

    def _keep(self, corpus: Corpus, messages: Iterable[StoredMessage]) -> dict[Place, StoredMessage]:
        placed = {(corpus.sources[each.owner].number, each.seq): words_alone(each) for each in messages}
        texts = self._texts(corpus)
        for place, message in placed.items():
            texts.add(place, message)
        self._held[corpus.generation] = texts
        return placed


def _viewer(corpus: Corpus, session: Session) -> str | None:
    """Who a passage is foreign to. In a session's own corpus none is, so its forks can go on with them."""
    return None if corpus.key == (session.id,) else session.id
