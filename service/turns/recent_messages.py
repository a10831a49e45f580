"""The newest part of each session's log, kept in the process so that a turn seldom reads it.

Within an epoch a log only grows. So a tail of that epoch is right as far as it goes, and any replica can catch up by
reading what came after it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from service.conversation.messages import RESULT_ROLES, StoredMessage, size_of
from service.conversation.sessions import Pin, Session
from service.conversation.settings import Settings
from service.storage.log import MessageLog
from service.tokens.counter import TokenCounter
from service.turns.counting import recounted

CLIPPED_RESULT_TOKENS = 24
"""The builder can clip old tool output this far, so a budget may reach further back than raw counts say."""
LONGEST_OPEN_TURN = 10_000
_OBJECT_BYTES = 600


@dataclass(frozen=True, slots=True)
class Tail:
    epoch: int
    counter: str
    after: int
    """It holds every message with `after < seq <= through`."""
    through: int
    messages: list[StoredMessage] = field(default_factory=list)
    weight: int = 0
    size: int = 0
    last_user_seq: int = 0
    pinned: dict[int, StoredMessage] = field(default_factory=dict)

    def followed_by(self, newer: Sequence[StoredMessage], through: int) -> "Tail":
        return Tail(
            self.epoch,
            self.counter,
            self.after,
            through,
            [*self.messages, *newer],
            self.weight + sum(map(_weight, newer)),
            self.size + sum(map(_size, newer)),
            _last_user_seq(newer) or self.last_user_seq,
            self.pinned,
        )

    def preceded_by(self, older: Sequence[StoredMessage], after: int) -> "Tail":
        return replace(
            self,
            after=after,
            messages=[*older, *self.messages],
            weight=self.weight + sum(map(_weight, older)),
            size=self.size + sum(map(_size, older)),
            last_user_seq=self.last_user_seq or _last_user_seq(older),
        )

    def fills(self, tokens: int) -> bool:
        has_open_turn = self.last_user_seq > 0 or len(self.messages) >= LONGEST_OPEN_TURN
        return self.after == 0 or (self.weight >= tokens and has_open_turn)

    def trimmed(self, tokens: int) -> "Tail":
        """The shortest tail that fills `tokens`, so that warm and cold replicas build the same prompt."""
        weight, size, cut = self.weight, self.size, 0
        for message in self.messages:
            spare = message.seq < self.last_user_seq or (
                not self.last_user_seq and len(self.messages) - cut > LONGEST_OPEN_TURN
            )
            if not spare or weight - _weight(message) < tokens:
                break
            weight, size, cut = weight - _weight(message), size - _size(message), cut + 1
        if not cut:
            return self
        after, kept = self.messages[cut - 1].seq, self.messages[cut:]
        return Tail(self.epoch, self.counter, after, self.through, kept, weight, size, self.last_user_seq, self.pinned)


class RecentMessageCache:
    def __init__(self, settings: Settings, log: MessageLog) -> None:
        self._log = log
        self._held: LRUCache[str, Tail] = LRUCache(
            settings.session_cache_mb * 2**20,
            getsizeof=lambda tail: _OBJECT_BYTES + tail.size + sum(map(_size, tail.pinned.values())),
        )

    async def load(self, session: Session, counter: TokenCounter, tokens: int) -> Tail:
        """Enough of the log's end to fill `tokens`, with the open turn whole, and the pinned messages."""
        tail = await self._caught_up(session, counter)
        limit = 16 + (tokens - tail.weight) // 32
        while not tail.fills(tokens):
            limit = min(max(limit, 16), 2000)
            older = await self._log.read(session, through=tail.after, limit=limit, newest_first=True)
            after = older[-1].seq - 1 if len(older) == limit else 0
            tail = tail.preceded_by(await recounted(older[::-1], counter), after)
            limit *= 2
        tail = tail.trimmed(tokens)
        if session.pins or tail.pinned:
            tail = await self._with_pins(session, tail, session.pins, counter)
        self._keep(session, tail)
        return tail

    def extend(self, session: Session, new: Sequence[StoredMessage]) -> None:
        """Add what was just committed."""
        tail = self._held.get(session.id)
        if tail and (tail.epoch, tail.counter, tail.through) == (session.epoch, new[0].counter, new[0].seq - 1):
            self._keep(session, tail.followed_by(new, new[-1].seq))

    async def _caught_up(self, session: Session, counter: TokenCounter) -> Tail:
        tail = self._held.get(session.id)
        behind = session.last_seq - tail.through if tail else -1
        if not tail or tail.epoch != session.epoch or not 0 <= behind <= len(tail.messages):
            return Tail(session.epoch, counter.name, session.last_seq, session.last_seq)
        if tail.counter != counter.name:
            fresh = Tail(tail.epoch, counter.name, tail.after, tail.after)
            tail = fresh.followed_by(await recounted(tail.messages, counter), tail.through)
        if behind:
            newer = await self._log.read(session, after=tail.through, limit=behind)
            tail = tail.followed_by(await recounted(newer, counter), session.last_seq)
        return tail

    async def _with_pins(self, session: Session, tail: Tail, pins: Sequence[Pin], counter: TokenCounter) -> Tail:
        seqs = {pin.seq for pin in pins}
        if seqs == tail.pinned.keys():
            return tail
        loaded = await recounted(await self._log.at(session, seqs - tail.pinned.keys()), counter)
        kept = {seq: message for seq, message in tail.pinned.items() if seq in seqs}
        return replace(tail, pinned=kept | {message.seq: message for message in loaded})

    def _keep(self, session: Session, tail: Tail) -> None:
        # The cache refuses a tail that is larger than all of it.
        with suppress(ValueError):
            self._held[session.id] = tail


def _weight(message: StoredMessage) -> int:
    return min(message.tokens, CLIPPED_RESULT_TOKENS) if message.role in RESULT_ROLES else message.tokens


def _size(message: StoredMessage) -> int:
    return _OBJECT_BYTES + 2 * size_of(message.body)


def _last_user_seq(messages: Sequence[StoredMessage]) -> int:
    return next((message.seq for message in reversed(messages) if message.role == "user"), 0)
