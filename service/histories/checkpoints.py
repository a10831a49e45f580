"""Finds the stored reply that a resent history goes on from, and decides whether its session is the sender's.

With a `user`, a match is that user's own. Without one, strangers may send the same words, as at the steps of a menu.
Wherever the match could be another's, the sender gets a new session that holds only what it sent.
"""

import time
from collections.abc import Sequence

from cachetools import LRUCache
from sqlalchemy import bindparam, func, select

from service.conversation.frozen import frozen
from service.histories.branches import Place
from service.histories.digests import Mark
from service.histories.tables import checkpoints
from service.storage.database import AnyRow, Database
from service.storage.schema import sessions

LONGEST_OPENING = 32
"""Messages. Up to here a dialogue may be a menu or an application's examples, and is cheap to copy."""
DISTINCTIVE_CHARACTERS = 400
"""A client that sends back this much of what the model wrote in one session alone has been in that session."""
LARGEST_FAMILY = 200
"""Forks. An erase locks and reads a whole family, so past this a history is copied."""
MOST_MATCHES = 16
"""Rows read for one digest. A dialogue that has this many is a common one."""
REMEMBERED_ENDS = 10_000
"""Conversations whose newest checkpoint a process keeps; about 600 bytes each."""

_MATCHES = (
    select(*checkpoints.c["session_id", "seq", "system", "written", "unseen"])
    .add_columns(*sessions.c["epoch", "root_id", "user", "last_seq", "lease_until"])
    .join_from(checkpoints, sessions)
    .where(checkpoints.c.tenant == bindparam("tenant"))
    .limit(MOST_MATCHES)
)
_BY_DIGEST = _MATCHES.where(checkpoints.c.digest == bindparam("digest")).order_by(checkpoints.c.session_id.desc())
_BY_STEP = _MATCHES.where(checkpoints.c.step == bindparam("step"))
_FORKS = select(sessions.c.id).where(sessions.c.root_id == bindparam("root"), sessions.c.fork_seq > 0)
_FAMILY_SIZE = select(func.count()).select_from(_FORKS.limit(LARGEST_FAMILY).subquery())


@frozen
class Sender:
    """All that is known of who sent a history."""

    tenant: str
    user: str | None
    system: str
    """The digest of the request's system prompt."""


@frozen
class Checkpoint:
    """A reply that is known."""

    place: Place | None
    """None where its session is not to be continued."""
    written: int = 0
    unseen: bool = False


class Checkpoints:
    """Looks checkpoints up, by the dialogue through a reply or by its last step."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._ends: LRUCache[tuple[str, str], Checkpoint] = LRUCache(REMEMBERED_ENDS)

    def remember(self, sender: Sender, digest: str, end: Checkpoint) -> None:
        """Spare the next turn its query, where no other match could change the choice. The claim checks the place."""
        if sender.user or (end.place and end.place.seq > LONGEST_OPENING and not end.unseen):
            self._ends[_end_key(sender, digest)] = end

    async def find(self, sender: Sender, mark: Mark) -> Checkpoint | None:
        if remembered := self._ends.pop(_end_key(sender, mark.digest), None):
            return remembered
        if not (rows := await self._database.execute(_BY_DIGEST, tenant=sender.tenant, digest=mark.digest)):
            return None
        likely = [row for row in rows if row.system == sender.system] or rows
        row = next(filter(_is_free_end, likely), likely[0])
        # An opening that no model wrote here is an application's examples, which unrelated conversations begin with.
        usable = row.written or row.seq > LONGEST_OPENING
        usable = usable and (sender.user or _is_senders(sender, row, rows, likely))
        if usable and not _is_free_end(row):
            usable = (await self._database.execute(_FAMILY_SIZE, root=row.root_id))[0][0] < LARGEST_FAMILY
        return _checkpoint(row) if usable else Checkpoint(None, row.written)

    async def after_step(self, sender: Sender, mark: Mark) -> list[Checkpoint]:
        """The replies to the same last step as the mark's, whatever came before it. Sessions' ends come first."""
        rows = await self._database.execute(_BY_STEP, tenant=sender.tenant, step=mark.step)
        return [_checkpoint(row) for row in sorted(rows, key=_is_free_end, reverse=True)]


def _is_senders(sender: Sender, row: AnyRow, rows: Sequence[AnyRow], likely: Sequence[AnyRow]) -> bool:
    """Whether a sender with no `user` may continue the row's session. `likely` are the rows with its system prompt."""
    if row.seq <= LONGEST_OPENING and _has_rivals(rows):
        return False  # The system prompt proves nothing, since a client may change its own.
    if _has_rivals(likely):
        # Sessions that hold the very same text are as good as each other, and a long one is too costly to copy.
        return all(each.system == sender.system and not (each.unseen or each.user) for each in likely)
    holds_more = row.user or (row.unseen and row.system != sender.system)
    return not holds_more or row.written >= DISTINCTIVE_CHARACTERS


def _has_rivals(rows: Sequence[AnyRow]) -> bool:
    return len(rows) == MOST_MATCHES or len({row.root_id for row in rows}) > 1


def _is_free_end(row: AnyRow) -> bool:
    return bool(row.seq == row.last_seq and row.lease_until < time.time())


def _checkpoint(row: AnyRow) -> Checkpoint:
    return Checkpoint(Place(row.session_id, row.seq, row.epoch), row.written, row.unseen)


def _end_key(sender: Sender, digest: str) -> tuple[str, str]:
    return digest, "" if sender.user else sender.system
