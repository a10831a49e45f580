"""The open turn as recall sees it: what it asks, and what its prompt will show in any case."""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from service.conversation.messages import StoredMessage, text_of
from service.conversation.sessions import Session
from service.recall.query import Query, read_query

_MOST_ASKING = 4


class Turn:
    def __init__(self, session: Session, log: Sequence[StoredMessage], room: int) -> None:
        """`log` is a tail that ends with this call's messages, and `room` is the budget for history."""
        self._session, self._log = session, log
        self._surely_shown = room // 2
        self._stored = bisect_right(log, session.last_seq, key=attrgetter("seq"))
        self._at = self._user_before(len(log))
        self.opener = log[self._at] if self._at >= 0 else None
        self._queries: dict[frozenset[int], Query] = {}

    def stored(self) -> Sequence[StoredMessage]:
        return self._log[: self._stored]

    def unstored(self) -> Sequence[StoredMessage]:
        """History that came with the call."""
        return self._log[self._stored : self._at]

    def query(self, speakers: frozenset[int]) -> Query:
        """From the user's message, and those that the user sent together with it."""
        if speakers not in self._queries:
            log, first = self._log, self._at
            while first > max(self._at - _MOST_ASKING + 1, 0) and self._is_new_question(log[first - 1]):
                first -= 1
            asked = "\n".join([text_of(message.body) for message in log[first : self._at + 1]])
            earlier = (log[at] for at in range(first - 1, -1, -1))
            self._queries[speakers] = read_query(asked, log[self._at].created_at.date(), speakers, earlier)
        return self._queries[speakers]

    def shown_from(self) -> int:
        """The seq from which even a prompt full of recall holds everything: the last exchange, unless it is large."""
        exchange = max(self._user_before(self._at), 0)
        is_small = sum([message.tokens for message in self._log[exchange : self._at]]) <= self._surely_shown
        return self._log[exchange if is_small else self._at].seq

    def horizon(self) -> int:
        """The last seq that may have left the window of recent turns; 0 if none can have."""
        room, summarised = self._surely_shown, self._session.summary_through
        for message in reversed(self._log[: self._at]):
            room -= message.tokens
            if room < 0 or message.seq <= summarised:
                return message.seq
        return self._log[0].seq - 1

    def _user_before(self, index: int) -> int:
        index -= 1
        while index >= 0 and self._log[index].role != "user":
            index -= 1
        return index

    def _is_new_question(self, message: StoredMessage) -> bool:
        return message.role == "user" and message.seq > self._session.last_seq
