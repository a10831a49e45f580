"""Sessions' titles: the one that was set, or else the user's opening words.

The opening words are read from the log each time, so a turn does nothing for them and an erase leaves no copy.
"""

import re
from collections.abc import Sequence

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Text, bindparam, cast, exists, func, select

from service.conversation.sessions import Session
from service.storage.columns import JsonText
from service.storage.database import Database
from service.storage.lineage import owners_of
from service.storage.schema import messages, sessions
from service.storage.text_search import contains

TITLE_CHARS = 60
"""About what a sidebar shows on two lines."""
_START_CHARS = 2000
"""Of a message's JSON. The rest is read only if this holds no words, as when an image comes first."""
_SEARCHED_MESSAGES = 1000
"""A log whose first user message comes later than this has no opening words."""
_OWNERS_A_QUERY = 1000

_START = func.substr(cast(messages.c.body, Text), 1, _START_CHARS, type_=Text)
_FIRST_USER_MESSAGE = (
    select(messages.c.seq)
    .where(
        messages.c.session_id == sessions.c.id,
        messages.c.seq <= sessions.c.fork_seq + _SEARCHED_MESSAGES,
        _START.like('%"role":"user"%'),
    )
    .order_by(messages.c.seq)
    .limit(1)
    .correlate(sessions)
)
# Subqueries, since Postgres may answer a join by looking for the first message again at every row of the log.
_OPENINGS = select(
    sessions.c.id,
    _FIRST_USER_MESSAGE.scalar_subquery(),
    _FIRST_USER_MESSAGE.with_only_columns(_START).scalar_subquery(),
).where(sessions.c.id.in_(bindparam("owners", expanding=True)))
_WHOLE = select(messages.c.body).where(messages.c.session_id == bindparam("owner"), messages.c.seq == bindparam("seq"))


def opening_holds(text: str) -> ColumnElement[bool]:
    """Whether a session has no title of its own, and opens with these words."""
    words = func.substr(cast(messages.c.body, Text), len('{"role":"user","content":"'), 2 * TITLE_CHARS, type_=JsonText)
    first = (messages.c.session_id == sessions.c.id) & (messages.c.seq == _FIRST_USER_MESSAGE.scalar_subquery())
    return sessions.c.title.is_(None) & exists().where(first, contains(words, text.rstrip("…")))


async def titles_of(database: Database, listed: Sequence[Session]) -> list[str | None]:
    untitled, found = await owners_of(database, [session for session in listed if not session.title]), {}
    # The opening nearly always lies with a log's first owner, and a fork may have a thousand more.
    for part in (slice(1), slice(1, None)):
        openings = await _openings(database, list({owner for each in untitled.values() for owner, _ in each[part]}))
        for session_id, owners in list(untitled.items()):
            held = ((*openings[owner], through) for owner, through in owners[part] if owner in openings)
            if opening := next((words for seq, words, through in held if words and seq <= through), None):
                found[session_id] = opening
                del untitled[session_id]
    return [session.title or found.get(session.id) for session in listed]


async def _openings(database: Database, owners: Sequence[str]) -> dict[str, tuple[int, str]]:
    """The seq and the opening words of the first user message that each wrote."""
    openings: dict[str, tuple[int, str]] = {}
    for at in range(0, len(owners), _OWNERS_A_QUERY):
        for owner, seq, start in await database.execute(_OPENINGS, owners=owners[at : at + _OWNERS_A_QUERY]):
            if seq is None:
                continue
            words = _opening_words(from_json(start, allow_partial="trailing-strings"))
            if not words and len(start) == _START_CHARS:
                words = "".join(
                    _opening_words(row.body) for row in await database.execute(_WHOLE, owner=owner, seq=seq)
                )
            openings[owner] = seq, words
    return openings


def _opening_words(message: dict[str, object]) -> str:
    """The start of a message's text on one line, cut between words where it has any. The message may be cut short."""
    content = message.get("content")
    if isinstance(content, list):
        content = " ".join(str(part.get("text", ""))[:_START_CHARS] for part in content if part.get("type") == "text")
    line = " ".join(str(content or "")[:_START_CHARS].split())
    if len(line) <= TITLE_CHARS:
        return line
    return re.sub(r" [^ ]{0,20}$", "", line[:TITLE_CHARS]) + "…"
