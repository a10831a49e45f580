"""The sessions that a client leaves behind when it resends its history, and the conversation that they belong to.

Such a client knows nothing of sessions. A retry, a call for a title, or a message sent once with retrieved text and
afterwards without, each leave a branch one exchange long. Those are not listed, and go when the conversation is erased.
"""

from collections import Counter, deque
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from cachetools import LRUCache
from sqlalchemy import ColumnElement, FromClause, exists, select

from service.conversation.messages import StoredMessage, text_of
from service.conversation.sessions import Session
from service.histories.checkpoints import Sender
from service.histories.digests import visible_text
from service.histories.recognition import Recognised
from service.histories.tables import checkpoints
from service.storage.database import AnyRow, Database
from service.storage.lineage import spans_of
from service.storage.schema import sessions
from service.storage.sessions import LIVE

EXCHANGE = 2
"""Messages: a question and its reply."""
MOST_RETRIES = 8
"""A request that more sessions than this end on is a common one, such as a greeting, and not one client's retry."""
QUOTED_CHARACTERS = 100
"""How much of the start of a question and of a reply a quote must have. Side calls often cut the rest."""
TELLING_CHARACTERS = 16
"""Fewer could agree by chance."""
QUESTION_ENDS = 300
"""Characters kept from each end of a question. The user's own words stand at one end of any retrieved text."""
SEARCHED_CHARACTERS = 16_000
"""The end of a message that is searched for a quote. It bounds the search to about a millisecond."""
# A side call follows its exchange within seconds. Clients that name no user are all one sender, so it needs more room.
EXCHANGES_A_USER = 4
EXCHANGES_WITHOUT_USER = 128
REMEMBERED_EXCHANGES = 2048
"""Of all senders together; up to 2 KB each."""


def _is_resent(session: FromClause) -> ColumnElement[bool]:
    end = checkpoints.alias()
    return exists().where(end.c.session_id == session.c.id, end.c.seq == session.c.last_seq).correlate_except(end)


def _side_branch() -> ColumnElement[bool]:
    this, other = sessions.c, sessions.alias("relative")
    that = other.c
    is_short = this.last_seq - this.fork_seq <= EXCHANGE
    # A relative that is one exchange ahead after its first turn may be an edit beside this one.
    went_on = (that.last_seq > this.last_seq + EXCHANGE) | (that.version > 1)
    passed = is_short & went_on & (that.updated_at > this.updated_at)
    replaced = (that.parent_id == this.id) & (this.last_seq - that.fork_seq <= EXCHANGE)
    overtaken = exists().where(
        that.root_id == this.root_id, that.last_seq > this.last_seq, passed | replaced, _is_resent(other)
    )
    quotes = this.parent_id.is_not(None) & (this.fork_seq == 0) & is_short
    return this.surface.in_(("chat", "responses")) & _is_resent(sessions) & (quotes | overtaken.correlate_except(other))


IS_SIDE_BRANCH = _side_branch()
"""A condition on `sessions`."""


async def left_behind(database: Database, session: Session) -> Sequence[AnyRow]:
    """The id and root of each session that is a side branch of `session`, or a retry of one of its requests."""
    in_family = select(sessions.c.id, sessions.c.root_id).where(sessions.c.root_id == session.root_id)
    branches = await database.execute(in_family.where(LIVE, IS_SIDE_BRANCH))
    own, twin = checkpoints.alias("own"), checkpoints.alias("twin")
    if session.id in {row.id for row in branches}:
        return []
    if session.last_seq <= EXCHANGE:  # It never went on, so nothing says which of its twins is the retry.
        return branches
    lineage = [span.owner for span in await spans_of(database, session)]
    same_request = [own.c[name] == twin.c[name] for name in ("tenant", "step", "before", "system")]
    twins = await database.execute(
        select(sessions.c.id, sessions.c.root_id, own.c.before)
        .where(*same_request, sessions.c.id == twin.c.session_id, sessions.c.last_seq == twin.c.seq, LIVE)
        .where(own.c.session_id.in_(lineage), own.c.seq <= session.last_seq, sessions.c.id != session.id)
        .where(sessions.c.user.is_not_distinct_from(session.user))
        .distinct()
    )
    ending_on = Counter(row.before for row in twins)
    return [*branches, *(row for row in twins if ending_on[row.before] <= MOST_RETRIES)]


class _Exchange(NamedTuple):
    session_id: str
    question: str
    question_end: str
    reply: str


class RecentExchanges:
    """The exchanges that this process has lately served, to tell a request that repeats one from a new conversation."""

    def __init__(self) -> None:
        self._held: LRUCache[tuple[str, str | None], deque[_Exchange]] = LRUCache(
            REMEMBERED_EXCHANGES, attrgetter("maxlen")
        )

    def add(self, sender: Sender, session_id: str, new: Sequence[StoredMessage]) -> None:
        question, reply = text_of(new[-2].body).strip(), visible_text(new[-1].body)[:QUOTED_CHARACTERS]
        if question and reply:
            room = EXCHANGES_A_USER if sender.user else EXCHANGES_WITHOUT_USER
            held = self._held.setdefault((sender.tenant, sender.user), deque(maxlen=room))
            held.appendleft(_Exchange(session_id, question[:QUESTION_ENDS], question[-QUESTION_ENDS:], reply))

    def repeated_in(self, found: Recognised) -> str | None:
        """The session of an exchange that a request quotes in its only message, or brings with its question cut."""
        read, marks = found.read, found.digests.marks
        held = self._held.get((found.sender.tenant, found.sender.user), ())
        if len(read) == 1:
            text = text_of(read[0].body)[-SEARCHED_CHARACTERS:]
            return next((each.session_id for each in held if _is_quoted(each, text)), None)
        if found.newest_is_known or not marks:
            return None
        question, reply = text_of(read[marks[-1].at - 1].body).strip(), visible_text(read[marks[-1].at].body)
        return next((each.session_id for each in held if _is_brought(each, question, reply)), None)


def _is_quoted(exchange: _Exchange, text: str) -> bool:
    if exchange.reply not in text:
        return False
    own_words = exchange.question[:QUOTED_CHARACTERS], exchange.question_end.rpartition("\n")[2]
    # The reply must stand apart from the question, or asking that again would pass for a quote.
    return any(
        each in text and exchange.reply in text.replace(each, "", 1)
        for each in own_words
        if len(each + exchange.reply) >= TELLING_CHARACTERS
    )


def _is_brought(exchange: _Exchange, question: str, reply: str) -> bool:
    if reply[:QUOTED_CHARACTERS] != exchange.reply or question[:QUESTION_ENDS] == exchange.question:
        return False
    start = question[:QUOTED_CHARACTERS]
    return len(reply) >= QUOTED_CHARACTERS or bool(
        start and (start in exchange.question or start in exchange.question_end)
    )
