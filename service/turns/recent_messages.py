"""The messages of each session that its next prompt may need, kept in the process so that a turn seldom reads them.

Within an epoch a log only grows. So what was read in that epoch is right as far as it goes, and any replica can catch
up by reading what came after it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from cachetools import LRUCache

from service.context.folding import messages_recorded, record_cap
from service.context.ranges import Ranges, union
from service.context.window import index_from
from service.conversation.messages import REPLY_ROLES, StoredMessage
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.storage.log import MessageLog
from service.tokens.counter import TokenCounter
from service.turns.counting import recounted
from service.turns.log_view import LogView

_FIRST_READ_ROWS = 16
"""A cold read starts small, since a row may hold megabytes of images, and sizes later reads by what it found."""
_MAX_READ_ROWS = 2000
_SLACK_MESSAGES = 16
"""Held beyond what a record of folded steps reads, so that it never starts at the edge of what is held."""
_MAX_OPENING_MESSAGES = 8
"""A user message and the instructions that follow it, ahead of a loop's first step."""


class RecentMessageCache:
    def __init__(self, settings: Settings, log: MessageLog) -> None:
        self.log = log
        self._held: LRUCache[str, LogView] = LRUCache(settings.session_cache_mb * 2**20, getsizeof=LogView.nbytes)

    @property
    def nbytes(self) -> int:
        return int(self._held.currsize)

    async def load(self, session: Session, counter: TokenCounter, *, history: int, prompt: int) -> LogView:
        """The last exchange up to `prompt` tokens, `history` tokens before it, and the pinned messages.

        Of a longer tool loop, it holds the user's message and the newest steps. It holds no more than that, so that
        warm and cold replicas build the same prompt.
        """
        reader = _Reader(self.log, session, counter, await self._caught_up(session, counter))
        await reader.read_if_all_fits(history)
        wanted = await reader.ranges_ending_at(session.last_seq, prompt, one_exchange=True)
        if wanted[0][0] > 1:
            wanted += await reader.ranges_ending_at(wanted[0][0] - 1, history, one_exchange=False)
        view = reader.view.only(union(wanted))
        if session.pins or view.pinned:
            view = await self._with_pins(session, view, counter)
        self._keep(session, view)
        return view

    def extend(self, session: Session, new: Sequence[StoredMessage]) -> None:
        """Add what was just committed."""
        view = self._held.get(session.id)
        if view and (view.epoch, view.counter, view.last_seq) == (session.epoch, new[0].counter, new[0].seq - 1):
            self._keep(session, view.with_range(new[0].seq, new[-1].seq, new))

    async def _caught_up(self, session: Session, counter: TokenCounter) -> LogView:
        view = self._held.get(session.id) or self._from_parent(session)
        behind = session.last_seq - view.last_seq if view else -1
        if not view or view.epoch != session.epoch or not 0 <= behind <= len(view.messages):
            return LogView(session.epoch, counter.name, [[session.last_seq + 1, session.last_seq]])
        if view.counter != counter.name:
            view = view.recounted(counter.name, await recounted(view.messages, counter))
        if behind:
            newer = await self.log.read(session, after=view.last_seq, limit=behind)
            view = view.with_range(view.last_seq + 1, session.last_seq, await recounted(newer, counter))
        return view

    def _from_parent(self, fork: Session) -> LogView | None:
        """Only a view without gaps: one that was read while its session was being deleted may lack what is shared."""
        view = self._held.get(fork.parent_id or "") if fork.is_fresh_fork else None
        if not view or len(view.messages) < sum([last - first + 1 for first, last in view.ranges]):
            return None
        shared = [[first, min(last, fork.fork_seq)] for first, last in view.ranges if first <= fork.fork_seq]
        return view.only(shared) if shared else None

    async def _with_pins(self, session: Session, view: LogView, counter: TokenCounter) -> LogView:
        seqs = {pin.seq for pin in session.pins}
        if seqs == view.pinned.keys():
            return view
        loaded = await recounted(await self.log.at(session, seqs - view.pinned.keys()), counter)
        kept = {seq: message for seq, message in view.pinned.items() if seq in seqs}
        return replace(view, pinned=kept | {message.seq: message for message in loaded})

    def _keep(self, session: Session, view: LogView) -> None:
        # The cache refuses a view that is larger than all of it.
        with suppress(ValueError):
            self._held[session.id] = view


class _Reader:
    """Adds to a view what one turn needs of the log."""

    def __init__(self, log: MessageLog, session: Session, counter: TokenCounter, view: LogView) -> None:
        self._log, self._session, self._counter = log, session, counter
        self.view = view

    async def read_if_all_fits(self, tokens: int) -> None:
        """A history that will be wanted whole takes one read."""
        session = self._session
        if not self.view.messages and session.history_tokens <= tokens and 0 < session.last_seq <= _MAX_READ_ROWS:
            await self._read_before(session.last_seq + 1, session.last_seq, tokens)

    async def ranges_ending_at(self, last: int, tokens: int, *, one_exchange: bool) -> Ranges:
        """Messages through `last` that fill `tokens`, and the user message before them if they hold none."""
        steps = messages_recorded(record_cap(tokens)) + _SLACK_MESSAGES
        rows = _FIRST_READ_ROWS
        while True:
            opener, held_from = self.view.last_user_message(last), self.view.held_from(last)
            is_short = one_exchange and opener and opener.seq >= max(held_from, last - steps)
            start = 0 if is_short else self.view.start_for(last, tokens, steps)
            if one_exchange and opener and opener.seq >= (held_from if start is None else start):
                return [[opener.seq, last]]
            if start is not None:
                break
            rows = await self._read_before(held_from, rows, tokens)
        if start == 1 or (opener and opener.seq >= start):
            return [[start, last]]
        return [await self._opening(opener, start), [start, last]]

    async def _read_before(self, seq: int, rows: int, tokens: int) -> int:
        """Read `rows` messages. Gives the number to read next, which fills `tokens` if they are like these."""
        older = await self._log.read(self._session, through=seq - 1, limit=rows, newest_first=True)
        first = older[-1].seq if len(older) == rows else 1
        self.view = self.view.with_range(first, seq - 1, await recounted(older[::-1], self._counter))
        average = sum(self.view.weights) // max(len(self.view.weights), 1) + 1
        missing = tokens - sum(self.view.weights)
        return min(missing // average + _FIRST_READ_ROWS if missing > 0 else 2 * rows, _MAX_READ_ROWS)

    async def _opening(self, opener: StoredMessage | None, before: int) -> list[int]:
        """The range of the messages that opened the loop which runs through `before`."""
        if opener is None:
            first = self.view.ranges[0][0]
            if first == 1 or not (opener := await self._log.last_user_message(self._session, through=first - 1)):
                return [1, 0]
            found = await self._log.read(self._session, after=opener.seq - 1, limit=_MAX_OPENING_MESSAGES)
            found = found or [opener]
            self.view = self.view.with_range(opener.seq, found[-1].seq, await recounted(found, self._counter))
        index = index_from(self.view.messages, opener.seq)
        following = self.view.messages[index : index + _MAX_OPENING_MESSAGES]
        *_, last = takewhile(lambda each: each.role not in REPLY_ROLES and each.seq < before, following)
        return [opener.seq, last.seq]
