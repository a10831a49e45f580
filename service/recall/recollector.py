"""Gathers one turn's kept words and recalled passages from a corpus.

What it gives depends only on the log, the summary and the budget. Memos save work and change nothing.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from service.concurrency.cohorts import next_stage
from service.concurrency.offload import offload_if_large
from service.context.preferences import find_preferences
from service.context.quotes import KEPT, Quotes, pack
from service.context.shares import kept_room
from service.conversation.messages import Passage, message_id, quotable_text
from service.recall.corpus import Corpus
from service.recall.index import Index, extend_offloaded
from service.recall.index_cache import IndexCache
from service.recall.kept import choose_kept
from service.recall.matching import Mask, match
from service.recall.passages import Hit, Rows, analyse_offloaded, estimated_tokens
from service.recall.query import Query
from service.recall.referents import SURE, referents
from service.recall.searcher import Searcher
from service.recall.selection import choose, longest_passage, narrowed, rank
from service.recall.turn import Turn
from service.recall.updates import find_updates
from service.tokens.counter import TokenCounter

_UNSTORED = -1
"""The owner of passages from messages that came with the call and are not in the log."""
_BYTES_A_KEPT_TOKEN, _BYTES_A_TURN = 40, 1500
"""Roughly what the memos hold."""


class Recollection(NamedTuple):
    """What recall offers for a prompt; see `PromptInputs`."""

    kept: Quotes | None = None
    passages: Sequence[Passage] = ()
    folded_through: int = 0


class Recollector:
    def __init__(
        self, cache: IndexCache, searcher: Searcher, corpus: Corpus, turn: Turn, counter: TokenCounter
    ) -> None:
        self._cache, self._searcher, self._corpus, self._turn, self._counter = cache, searcher, corpus, turn, counter
        self._session = turn.session
        self._unstored = {(_UNSTORED, message.seq): message for message in turn.unstored()}

    @cached_property
    def _reach(self) -> dict[str, int]:
        """The last seq that the session shares of each writer's log."""
        return self._corpus.reach(self._session)

    @cached_property
    def _read_ahead_limit(self) -> int:
        return self._cache.read_ahead_limit(self._corpus)

    async def recollect(self) -> Recollection:
        index = self._corpus.head(self._session, self._turn.searched_through)
        stored = index.size
        if self._unstored:
            batch = await analyse_offloaded(list(self._unstored.values()))
            index = await extend_offloaded(self._corpus.index, [batch.owned_by(_UNSTORED)])
        if not index.size:
            return Recollection()
        return Recollection(await self._kept(index), await self._recalled(index, stored), self._turn.folded_through)

    async def _kept(self, index: Index) -> Quotes | None:
        """Chosen, quoted and counted once for each fold."""
        turn, corpus = self._turn, self._corpus
        pins = tuple([pin for pin in turn.pins if pin.seq <= turn.folded_through or pin.topic])
        name, room = (KEPT, self._session.id), kept_room(turn.room)
        inputs = (turn.folded_through, room, pins, self._counter.name, corpus.stamp)
        if memo := not self._unstored and self._cache.memo(corpus, name, inputs):
            kept: Quotes | None = memo[0]
            return kept
        if not self._unstored:  # So that later turns, which have searched further, would choose the same.
            index = corpus.head(self._session, turn.folded_through)
        if not index.size:
            return None
        rows = index.rows()
        hits = await offload_if_large(index.size, lambda: choose_kept(rows, self._folded(rows), room))
        pinned, topics = {pin.seq for pin in pins}, {pin.topic for pin in pins} - {None}
        passages = [
            each
            for each in await self._with_updates(index, await self._read(hits), len(hits), turn.folded_through)
            if (each.foreign or each.seq not in pinned) and not (topics and _is_preference_on(topics, each))
        ]
        kept = await offload_if_large(room, lambda: pack(KEPT, passages, room, self._counter))
        if not self._unstored and corpus.is_complete:
            self._cache.set_memo(corpus, name, inputs, [kept], _BYTES_A_KEPT_TOKEN * (kept.tokens if kept else 1))
        return kept

    def _folded(self, rows: Rows) -> Mask:
        """Which passages are from before the recent turns, or from another session."""
        own_through = np.zeros(len(self._corpus.numbered) + 1, np.int32)
        own_through[_UNSTORED] = np.iinfo(np.int32).max
        for owner, through in self._reach.items():
            if source := self._corpus.sources.get(owner):
                own_through[source.number] = through
        folded: Mask = (rows.seq <= self._turn.folded_through) | (rows.seq > own_through[rows.owner])
        return folded

    async def _recalled(self, index: Index, stored: int) -> list[Passage]:
        """Best first: what the turn refers to, its best matches, what the last turns referred to, and the rest."""
        turn = self._turn
        await next_stage()
        query = turn.query(turn.at, index.speakers)
        await next_stage()
        found = await self._searcher.match(self._corpus, index, stored, self._session, query)
        await next_stage()
        ranked = rank(found[0], query, found[1]) if found else None
        await next_stage()
        hits, own = (choose(ranked, turn.room), referents(found[0], ranked)) if found and ranked else ([], {})
        earlier = self._earlier_referents(index, own if not found or found[1] is None else None)
        if earlier:  # A turn that asks about the past has moved on, and needs the room for that.
            claimed = ranked.need * turn.room if ranked else 0
            at = bisect_right(list(accumulate([hit.tokens for hit in hits])), claimed)
            hits[at:at] = earlier
        await next_stage()
        passages = await self._read([*own, *hits])
        wanted_whole = {self._id_of(hit): chance for hit, chance in (earlier | own).items()}
        longest = longest_passage(turn.room)
        for place, passage in enumerate(passages):
            if passage.message_id in wanted_whole:
                chance = wanted_whole.pop(passage.message_id)
                passages[place] = self._whole(passage, chance) or self._within(passage, query, longest)
            elif passage.tokens > longest:
                passages[place] = self._within(passage, query, longest)
        await next_stage()
        return await self._with_updates(index, passages, len(own), turn.searched_through)

    async def _with_updates(self, index: Index, passages: list[Passage], first: int, through: int) -> list[Passage]:
        """Each of the `first` few is preceded by its update, so that room for the older implies room for the newer."""
        if not first or not (updates := find_updates(index, passages[:first])):
            return passages
        read = {each.message_id: each for each in await self._read(list(updates.values()))}
        ranked = []
        for place, passage in enumerate(passages):
            hit = updates.get(place)
            update = hit and read.get(self._id_of(hit))
            ranked += [update, passage] if update and (update.foreign or update.seq <= through) else [passage]
        return ranked

    def _earlier_referents(self, index: Index, own: dict[Hit, float] | None) -> dict[Hit, float]:
        """What the last few turns referred to by their words. `own` is the same for this turn, if that is known."""
        turn, corpus = self._turn, self._corpus
        name = ("referents", self._session.id)
        known = {} if self._unstored else self._cache.memo(corpus, name, corpus.stamp) or {}
        memo = {} if own is None else {(turn.searched_through, *turn.mark(turn.at)): own}
        hits: dict[Hit, float] = {}
        for at in turn.earlier_turns():
            through = min(turn.reach(at), turn.searched_through)
            if (key := (through, *turn.mark(at))) not in known:
                searched = index if self._unstored else corpus.head(self._session, through)
                query = turn.query(at, searched.speakers)
                matches = match(searched, query) if searched.size else None
                known[key] = referents(matches, rank(matches, query, None)) if matches else {}
            memo[key] = known[key]
            hits |= known[key]
        if not self._unstored and corpus.is_complete:
            self._cache.set_memo(corpus, name, corpus.stamp, memo, _BYTES_A_TURN)
        return hits

    def _whole(self, passage: Passage, chance: float) -> Passage | None:
        """The passage's whole message, if there is room for it."""
        message, turn = passage.message, self._turn
        text = quotable_text(message.body)
        tokens = estimated_tokens(message, text, len(text))
        if tokens > (turn.spare_room if chance >= SURE else min(turn.shares.recall, turn.spare_room)):
            return None
        whole = Passage(message, 0, len(text), tokens, foreign=passage.foreign, is_referent=True)
        if passage.line and passage.line.is_exact and whole.words == passage.words:
            whole.line = passage.line
        return whole

    def _within(self, passage: Passage, query: Query, longest: int) -> Passage:
        return narrowed(passage, query, longest, self._counter) if passage.tokens > longest else passage

    def _id_of(self, hit: Hit) -> str:
        owner = self._session.id if hit.owner == _UNSTORED else self._corpus.numbered[hit.owner].owner
        return message_id(owner, hit.seq)

    async def _read(self, hits: Sequence[Hit]) -> list[Passage]:
        """With their messages, less any that have been erased."""
        found = list(map(self._cache.passages(self._corpus, self._session).get, hits))
        if not all(found):
            new = await self._read_anew([hit for hit, known in zip(hits, found, strict=True) if not known])
            found = [known or new.get(hit) for hit, known in zip(hits, found, strict=True)]
        return list(filter(None, found))

    async def _read_anew(self, hits: Sequence[Hit]) -> dict[Hit, Passage]:
        corpus, session = self._corpus, self._session
        places = {hit[:2] for hit in hits if hit.owner != _UNSTORED}
        messages = await self._cache.messages(corpus, places, session, self._read_ahead_limit) | self._unstored
        passages = {}
        for hit in hits:
            if message := messages.get(hit[:2]):
                is_foreign = message.owner != session.id and hit.seq > self._reach.get(message.owner, 0)
                passages[hit] = Passage(message, hit.start, hit.end, hit.tokens, foreign=is_foreign)
        self._cache.keep_passages(corpus, session, passages)
        return passages


def _is_preference_on(topics: set[str | None], passage: Passage) -> bool:
    """Whether a passage is little but a preference on one of these topics, and so replaced by the pinned one."""
    stated = {each.sentence for each in find_preferences(passage.message.body) if each.topic in topics}
    return 2 * sum(map(len, stated)) > len(quotable_text(passage.message.body))
