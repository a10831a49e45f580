"""Reading and changing the entries of profiles."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, fields, replace

from sqlalchemy import ColumnElement, UpdateBase, bindparam, delete, or_, select, update

from service.conversation.errors import NotFound
from service.conversation.messages import StoredMessage
from service.conversation.sessions import is_id, new_id, now
from service.profiles.entries import REPLACED, Entry, Topic
from service.profiles.tables import entries
from service.storage.database import Database
from service.storage.paging import Paging
from service.storage.schema import messages
from service.storage.writes import Binder, Write, insert_rows

MOST_READ = 100
"""Entries that a turn reads: more than the largest share holds."""

_COLUMNS = tuple(entries.c[field.name] for field in fields(Entry))
_OF_USER = select(*_COLUMNS).where(entries.c.tenant == bindparam("tenant"), entries.c.user == bindparam("user"))
_CURRENT = (
    _OF_USER.where(entries.c.priority > REPLACED)
    .order_by(entries.c.priority.desc(), entries.c.said_at.desc())
    .limit(MOST_READ)
)
_newer = entries.alias("newer")
_REPLACEMENTS = (
    select(
        entries.c.session_id.label("old_owner"), entries.c.seq.label("old_seq"), _newer.c.id, _newer.c.text, messages
    )
    .join_from(entries, _newer, _newer.c.id == entries.c.replaced_by)
    .join(messages, (messages.c.session_id == _newer.c.session_id) & (messages.c.seq == _newer.c.seq))
    .where(entries.c.session_id.in_(bindparam("owners", expanding=True)))
)


def _replace(bind: Binder) -> UpdateBase:
    """Also for the entries that the old one had replaced. One that was corrected meanwhile stays."""
    old = ((entries.c.id == bind("old")) & ~entries.c.by_hand, entries.c.replaced_by == bind("old"))
    own = (entries.c.tenant == bind("tenant"), entries.c.user == bind("user"))
    return update(entries).where(*own, or_(*old)).values(replaced_by=bind("new"), priority=REPLACED)


def insert_entries(tenant: str, user: str, new: Iterable[Entry], replacing: Collection[str] = ()) -> list[Write]:
    """`replacing` are the ids of those that replace another."""
    owner = {"tenant": tenant, "user": user}
    rows = [asdict(each) | owner | {"priority": each.priority(replaces_another=each.id in replacing)} for each in new]
    return insert_rows(entries, rows)


def replace_entry(tenant: str, user: str, old: str, new: str) -> Write:
    return Write(_replace, {"tenant": tenant, "user": user, "old": old, "new": new})


class ProfileStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def current(self, tenant: str, user: str) -> list[Entry]:
        """The entries that have not been replaced, by priority."""
        return [Entry(*row) for row in await self._database.execute(_CURRENT, tenant=tenant, user=user)]

    async def page(self, tenant: str, user: str, paging: Paging, *, history: bool) -> list[Entry]:
        query = _OF_USER if history else _OF_USER.where(entries.c.priority > REPLACED)
        rows = await self._database.execute(paging.apply(query, entries.c.id, paging.after), tenant=tenant, user=user)
        return [Entry(*row) for row in rows]

    async def with_ids(self, tenant: str, user: str, ids: Collection[str]) -> list[Entry]:
        query = _OF_USER.where(entries.c.id.in_(ids))
        return [Entry(*row) for row in await self._database.execute(query, tenant=tenant, user=user)]

    async def quoting(self, session_ids: Collection[str]) -> list[Entry]:
        return await self._where(entries.c.session_id.in_(session_ids))

    async def without_source(self, tenant: str, user: str) -> list[Entry]:
        return await self._where(entries.c.tenant == tenant, entries.c.user == user, entries.c.session_id.is_(None))

    async def users_with_added_entries(self, tenant: str) -> set[str]:
        query = select(entries.c.user).where(entries.c.tenant == tenant, entries.c.session_id.is_(None)).distinct()
        return {row.user for row in await self._database.execute(query)}

    async def replacements(self, owners: Collection[str]) -> Sequence[tuple[tuple[str, int], str, str, StoredMessage]]:
        """For each replaced entry from these sessions: its message's place, and the newer id, text and message."""
        rows = await self._database.execute(_REPLACEMENTS, owners=list(owners))
        return [((row.old_owner, row.old_seq), row.id, row.text, StoredMessage(*row[5:])) for row in rows]

    async def add(self, tenant: str, user: str, text: str, topic: Topic) -> Entry:
        entry = Entry(new_id("entry"), text, topic, now(), by_hand=True)
        await self._database.write(*insert_entries(tenant, user, [entry]))
        return entry

    async def correct(self, tenant: str, user: str, entry_id: str, text: str | None, topic: Topic | None) -> Entry:
        """The entry becomes the operator's, and current. It keeps its source, and is still erased with that."""
        found = await self.with_ids(tenant, user, [entry_id]) if is_id(entry_id) else []
        if not found:
            raise _no_entry()
        entry = replace(found[0], topic=topic or found[0].topic, by_hand=True, replaced_by=None)
        if text not in (None, entry.text):
            entry = replace(entry, text=text, said_at=now())
        changed = update(entries).where(entries.c.id == entry.id).values(asdict(entry) | {"priority": entry.priority()})
        if not await self._database.execute(changed.returning(entries.c.id)):
            raise _no_entry()
        return entry

    async def remove(self, tenant: str, user: str, entry_id: str) -> None:
        this = (entries.c.tenant == tenant, entries.c.user == user, entries.c.id == entry_id)
        if not (is_id(entry_id) and await self._database.execute(delete(entries).where(*this).returning(entries.c.id))):
            raise _no_entry()

    async def _where(self, *conditions: ColumnElement[bool]) -> list[Entry]:
        query = select(*_COLUMNS).where(*conditions).order_by(entries.c.id)
        return [Entry(*row) for row in await self._database.execute(query)]


def _no_entry() -> NotFound:
    return NotFound("This user's profile has no entry with that id.", code="profile_entry_not_found")
