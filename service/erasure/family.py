"""The steps of an erase, on whole families of forks within one transaction.

A table needs no code here. What becomes of its rows follows from how it is declared:

- a `message_table` row goes with its message, and a `session_table` row with its session;
- a `derived_table` row goes when its session loses any message. If the table's `info["through"]` names a column that
  holds the last seq a row drew on, earlier rows stay;
- a column with `info["carried"]` holds text that one turn brought and later turns repeat. It goes with that turn.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, Self

import orjson
from sqlalchemy import Column, bindparam, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session
from service.erasure.summaries import erase_from_summary
from service.erasure.tables import copies
from service.jobs.store import enqueue, restart_after_erase
from service.storage.database import Database
from service.storage.lineage import in_log, log_range
from service.storage.log import to_message
from service.storage.schema import messages, metadata, replays, sessions, turns
from service.storage.sessions import SESSION_COLUMNS, lock_family, to_session
from service.storage.summaries import summary_columns

_TOMBSTONE: dict[str, Any] = {
    "deleted": True,
    "system": None,
    "title": None,
    "external_id": None,
    "metadata": {},
    "options": {},
    "pins": [],
}
"""It keeps its `user`, so that erasing that user still finds the messages that its forks share."""
_IDS_A_STATEMENT = 500
_SHARED_WITH_FORKS = frozenset({"messages", "turns", "item_ids", "message_copies"})
_DELETE_MESSAGE = delete(messages).where(messages.c.session_id == bindparam("owner"), messages.c.seq == bindparam("at"))


class Families:
    """Sessions with all their forks, locked. Only the members that held erased text are changed."""

    def __init__(self, database: Database, connection: AsyncConnection, root_ids: Collection[str]) -> None:
        self._database, self._connection, self._root_ids = database, connection, root_ids
        self.members: dict[str, Session] = {}
        """In the order of their `fork_seq`, so that each comes after its base."""
        self.tombstones: set[str] = set()
        self.changed: set[str] = set()
        """The members that were erased, or lost something."""
        self.copies: list[tuple[str, int]] = []
        """The session and seq of each copy of an erased message. They may be in other families."""

    async def lock(self) -> Self:
        await lock_family(self._connection, *self._root_ids)
        query = select(*SESSION_COLUMNS, sessions.c.deleted).where(sessions.c.root_id.in_(self._root_ids))
        rows = (await self._connection.execute(query.order_by(sessions.c.id).with_for_update())).all()
        self.members = {row.id: to_session(row) for row in sorted(rows, key=lambda row: row.fork_seq)}
        self.tombstones = {row.id for row in rows if row.deleted}
        return self

    async def erase_messages(self, doomed: Sequence[StoredMessage]) -> None:
        """From every member that holds them."""
        run = self._connection.execute
        lost: dict[str, list[StoredMessage]] = defaultdict(list)
        for owner, own in _by_owner(doomed).items():
            if owner not in self.members:
                continue
            seqs = {message.seq for message in own}
            await self._forget_carried(self.members[owner], seqs)
            await self._forget_answers(owner, own)
            await self._find_copies([owner], seqs)
            gone = [each for each in own if (await run(_DELETE_MESSAGE, {"owner": owner, "at": each.seq})).rowcount]
            for holder, through in self._holders(owner).items():
                lost[holder] += [message for message in gone if message.seq <= through]
        for holder, held in lost.items():
            if held:
                await self._forget(self.members[holder], held)

    async def erase_sessions(self, doomed: Collection[str]) -> None:
        """One whose messages a living fork shares becomes a tombstone, until the last such fork is erased too."""
        dead = self.tombstones | set(doomed)
        living = self.members.keys() - dead
        # A root stays while any of its family lives, since its row is the family's lock.
        shared_through = {self.members[each].root_id: 0 for each in living} | self._inherited_by(living)
        for member in (member for member in self.members.values() if member.id in dead and member.id in shared_through):
            if member.id not in self.tombstones or member.last_seq > shared_through[member.id]:
                await self._tombstone(member, shared_through[member.id])
        gone = sorted(self.members.keys() & dead - shared_through.keys())
        for some in _in_chunks(gone):
            await self._connection.execute(delete(sessions).where(sessions.c.id.in_(some)))
        self.changed.update(gone)

    async def erase_user(self, user: str) -> int:
        """The user's sessions, and what others' forks took from them. Gives the number of living sessions erased."""
        run, owned = self._connection.execute, {each.id for each in self.members.values() if each.user == user}
        others = [each for each in self.members.values() if each.id not in owned]
        heirs = [(each, ancestors) for each in others if (ancestors := self._ancestors(each, owned))]
        inherited: list[StoredMessage] = []
        for owner, through in self._inherited_by({heir.id for heir, _ in heirs}).items():
            if owner in owned:
                rows = await run(select(messages).where(messages.c.session_id == owner, messages.c.seq <= through))
                inherited += map(to_message, rows)
        await self.erase_messages(inherited)
        for heir, ancestors in heirs:
            await self._forget_settings(heir, ancestors)
        for some in _in_chunks(sorted(owned)):
            await self._find_copies(some)
        await self.erase_sessions(owned)
        left = update(sessions).where(sessions.c.root_id.in_(self._root_ids), sessions.c.user == user)
        await run(left, {"user": None})
        return len(owned - self.tombstones)

    async def _find_copies(self, owners: Sequence[str], seqs: Collection[int] | None = None) -> None:
        """Of the owners' messages with these seqs, or of all."""
        rows = await self._connection.execute(select(copies).where(copies.c.source_id.in_(owners)))
        self.copies += [(row.session_id, row.seq) for row in rows if seqs is None or row.source_seq in seqs]

    def _holders(self, owner: str) -> dict[str, int]:
        """The members that hold any of the owner's messages, each with the last seq of those."""
        holders = {owner: self.members[owner].last_seq}
        for member in self.members.values():
            if member.base_id in holders:
                holders[member.id] = min(holders[member.base_id], member.fork_seq)
        return holders

    def _inherited_by(self, heirs: Collection[str]) -> dict[str, int]:
        """The members whose messages these inherit, each with the last seq that any of them does."""
        inherited: dict[str, int] = {}
        for member in reversed(self.members.values()):
            if member.base_id and (member.id in heirs or member.id in inherited):
                inherited[member.base_id] = max(inherited.get(member.base_id, 0), member.fork_seq)
        return inherited

    def _ancestors(self, member: Session, among: Collection[str]) -> list[Session]:
        """A parent that shares no message may be gone, so bases are followed as well."""
        ids = set()
        for link in ("parent_id", "base_id"):
            each = member
            while getattr(each, link) in self.members:
                each = self.members[getattr(each, link)]
                ids.add(each.id)
        return [self.members[each] for each in among if each in ids]

    async def _forget(self, member: Session, held: Sequence[StoredMessage]) -> None:
        """Take erased messages out of one member's summary, pins and totals."""
        seqs = {message.seq for message in held}
        changes = await erase_from_summary(self._database, self._connection, member, held) | {
            "pins": [pin for pin in member.pins if pin.seq not in seqs],
            "history_tokens": max(0, member.history_tokens - sum(message.tokens for message in held)),
        }
        for table in reversed(metadata.sorted_tables):
            if table.info.get("derived"):
                drew_on_them = [table.c[table.info["through"]] >= min(seqs)] if "through" in table.info else []
                await self._connection.execute(delete(table).where(table.c.session_id == member.id, *drew_on_them))
        await self._start_epoch(member, changes)
        if member.id not in self.tombstones:
            await self._database.write_in(self._connection, enqueue(member, "summary"))

    async def _forget_answers(self, owner: str, erased: Sequence[StoredMessage]) -> None:
        """Blank the stored answers that show one of the messages. Their keys still stop a retry."""
        own, ids = replays.c.session_id == owner, [orjson.dumps(message.id) for message in erased]
        for row in await self._connection.execute(select(replays).where(own, replays.c.answer.is_not(None))):
            if any(map(orjson.dumps(row.answer).__contains__, ids)):
                this = (own, replays.c.scope == row.scope, replays.c.key == row.key)
                await self._connection.execute(update(replays).where(*this).values(answer=None))

    async def _forget_carried(self, owner: Session, seqs: Collection[int]) -> None:
        """Blank every repeat of carried text that came in with one of these messages."""
        run = self._connection.execute
        for column in _carried_columns():
            table = column.table
            within = (table.c.session_id == owner.id) & table.c.seq.between(min(seqs), max(seqs))
            for seq, text in (await run(select(table.c.seq, column).where(within, column.is_not(None)))).all():
                earlier = in_log(table).where(column == text).limit(1)
                if seq in seqs and not (await run(earlier, log_range(owner, through=seq - 1))).first():
                    holders = [each for each, through in self._holders(owner.id).items() if seq <= through]
                    await run(update(table).where(table.c.session_id.in_(holders), column == text), {column.name: None})
                    repeated = sessions.c.id.in_(holders) & (sessions.c.system == text)
                    await run(update(sessions).where(repeated), {"system": None})

    async def _forget_settings(self, heir: Session, ancestors: Sequence[Session]) -> None:
        """Blank the text that a fork copied from its ancestors' rows. A tombstone's is unknown, so all of it goes."""
        run, unknown = self._connection.execute, any(each.id in self.tombstones for each in ancestors)
        blanked = {
            name: _TOMBSTONE[name]
            for name in ("system", "metadata", "title")
            if unknown or any(getattr(heir, name) == getattr(each, name) for each in ancestors)
        }
        for column in _carried_columns():
            await run(update(column.table).where(column.table.c.session_id == heir.id), {column.name: None})
        await run(update(replays).where(replays.c.session_id == heir.id).values(answer=None))
        await self._start_epoch(heir, blanked)

    async def _tombstone(self, member: Session, shared_through: int) -> None:
        """Leave only the messages that forks share."""
        run = self._connection.execute
        for log in (messages, turns):
            await run(delete(log).where(log.c.session_id == member.id, log.c.seq > shared_through))
        for table in reversed(metadata.sorted_tables):
            belongs = "session_id" in table.c and table.c.session_id.foreign_keys
            if belongs and table.name not in _SHARED_WITH_FORKS:
                await run(delete(table).where(table.c.session_id == member.id))
        await self._start_epoch(member, _TOMBSTONE | summary_columns(None) | {"last_seq": shared_through})

    async def _start_epoch(self, member: Session, changes: dict[str, Any]) -> None:
        """Change the member's row, and void all that was derived from its log or is being so."""
        raised = {"epoch": sessions.c.epoch + 1, "version": sessions.c.version + 1}
        await self._connection.execute(update(sessions).where(sessions.c.id == member.id).values(changes | raised))
        await self._connection.execute(restart_after_erase([member.id]))
        await self._database.write_in(self._connection, enqueue(member, "index"))
        self.changed.add(member.id)


def _in_chunks(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[at : at + _IDS_A_STATEMENT] for at in range(0, len(ids), _IDS_A_STATEMENT))


def _by_owner(found: Sequence[StoredMessage]) -> dict[str, list[StoredMessage]]:
    grouped = defaultdict(list)
    for message in found:
        grouped[message.owner].append(message)
    return grouped


def _carried_columns() -> Iterator[Column[Any]]:
    return (column for table in metadata.sorted_tables for column in table.c if column.info.get("carried"))
