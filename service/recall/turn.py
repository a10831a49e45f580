"""A turn as recall sees it: what it asks, how far back its prompt is folded, and how far the search reaches."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from service.context.clipping import tokens_of
from service.context.fold_point import HistoryBudget, fold_point, protected_start
from service.context.shares import plan_shares
from service.context.window import index_from
from service.conversation.messages import StoredMessage, quotable_text, text_of
from service.conversation.sessions import Pin, Session
from service.recall.query import Query, read_query

_MOST_ASKING = 4
"""User messages in a row that are read as one turn."""
_EARLIER_TURNS = 3
"""What a turn refers to stays for so many more."""
_FRAME_TOKENS = 64
"""For the tags around the summary and the recalled passages."""
_SEARCH_STEP = 8
"""Messages. The search reaches to a multiple of this, so that the index need not grow on every turn."""


class Turn:
    def __init__(
        self,
        session: Session,
        stored: Sequence[StoredMessage],
        log: list[StoredMessage],
        pins: Sequence[Pin],
        budget: HistoryBudget,
        steps_through: int = 0,
    ) -> None:
        """`stored` are the newest messages as they were stored. `log` has them as a prompt would, then this call's.

        The open turn's steps through the seq `steps_through` are folded.
        """
        self.session, self.stored, self.pins, self._log = session, stored, pins, log
        self.room = room = budget.room
        self.shares = plan_shares("memory", room)
        self.at = next(self._user_messages_before(len(log)), -1)
        """The place in `log` of the message that opened the turn; -1 if there is none."""
        self.folded_through = self.searched_through = 0
        """Seqs. Both depend on the log and the summary alone, so every replica finds the same."""
        self.spare_room = room
        """What is left for recall if kept words and all but the protected exchanges give way."""
        self._step: StoredMessage | None = None
        if self.at < 0 or (budget.holds_all and not steps_through):
            return
        before = log[: self.at]
        self.folded_through = session.summary_through
        if not budget.holds_unsummarised:
            self.folded_through = min(
                fold_point(before, session.summary_through, self.shares, room), log[self.at].seq - 1
            )
        protected = protected_start(before, room // 2)
        protected_tokens = tokens_of(before[protected:])
        is_shown = protected_tokens <= room // 2
        self.spare_room -= min(protected_tokens, room // 2) + self.shares.summary + _FRAME_TOKENS
        self.searched_through = max(self.reach(self.at), log[protected if is_shown else self.at].seq - 1)
        # In a tool loop the search moves on only when steps leave the prompt, since what it finds stands before them.
        if steps_through:
            self._step = log[index_from(log, steps_through + 1)]
            self.searched_through = steps_through

    def unstored(self) -> Sequence[StoredMessage]:
        """History that came with the call, as far as the search reaches."""
        log = self._log
        return log[index_from(log, self.session.last_seq + 1) : index_from(log, self.searched_through + 1)]

    def reach(self, at: int) -> int:
        """The last seq that the turn at this place is sure to have searched."""
        return (self._log[at].seq - 1) // _SEARCH_STEP * _SEARCH_STEP

    def mark(self, at: int) -> tuple[int, int]:
        """What tells the turn at this place from any other, such as a preview that was never sent."""
        is_joined = at > 0 and self._is_new_question(self._log[at - 1])
        return self._log[at].seq, hash((text_of(self._log[at].body), is_joined, self._step.seq if self._step else 0))

    def earlier_turns(self) -> Iterator[int]:
        """The places of the last few turns before this one, newest first."""
        return islice(self._user_messages_before(self.at), _EARLIER_TURNS)

    def query(self, at: int, speakers: Collection[int]) -> Query:
        """From the user's message at this place, and those that the user sent together with it."""
        log, first = self._log, at
        while first > max(at - _MOST_ASKING + 1, 0) and self._is_new_question(log[first - 1]):
            first -= 1
        texts = [text_of(message.body) for message in log[first : at + 1]]
        if self._step and at == self.at:
            texts.append(quotable_text(self._step.body))
        earlier = (log[each] for each in range(first - 1, -1, -1))
        return read_query("\n".join(texts), log[at].created_at.date(), speakers, earlier)

    def _user_messages_before(self, end: int) -> Iterator[int]:
        return (at for at in range(end - 1, -1, -1) if self._log[at].role == "user")

    def _is_new_question(self, message: StoredMessage) -> bool:
        return message.role == "user" and message.seq > self.session.last_seq
