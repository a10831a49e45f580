"""A session's log, searched and paged by item."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any

from sqlalchemy import select

from service.api.openai.responses.items_in import Item, message_of, with_private
from service.api.openai.responses.items_out import GIVEN_ID, SOURCE, View, item_id, items_of, locate_item
from service.api.openai.responses.tables import item_ids
from service.api.routing import ApiRequest
from service.conversation.errors import InvalidRequest, NotFound
from service.conversation.frozen import frozen
from service.conversation.messages import PRIVATE_FIELD, Message, NewMessage, StoredMessage
from service.conversation.sessions import Session
from service.erasure.tables import copies
from service.services import Services
from service.storage.lineage import in_log, log_range
from service.storage.paging import Paging
from service.storage.schema import sessions
from service.storage.sessions import SESSION_COLUMNS, to_session
from service.storage.writes import Write, insert_rows

# Not the placeholder that the Agents SDK gives every item of a Chat Completions model.
_KEPT_ID = re.compile(r"[A-Za-z0-9][\w.:-]{0,199}", re.ASCII)
_IDS_A_QUERY = 1000
"""Well within the parameters that either database takes."""


@frozen
class Found:
    """An item, and the message that holds it."""

    message: StoredMessage
    item: View


async def find_items(services: Services, session: Session, ids: Collection[str]) -> dict[str, Found]:
    """Those of `ids` that the session holds."""
    found: dict[str, Found] = {}
    remaining = filter(_KEPT_ID.fullmatch, ids)
    while some := set(islice(remaining, _IDS_A_QUERY)):
        given = in_log(item_ids).where(item_ids.c.item_id.in_(some))
        seqs = {row.seq for row in await services.database.execute(given, **log_range(session))}
        seqs |= {place[1] for name in some if (place := locate_item(name))}
        for message in await services.log.at(session, seqs):
            found |= {item["id"]: Found(message, item) for item in _streamed_items(message) if item["id"] in some}
    return found


def _streamed_items(message: StoredMessage) -> list[View]:
    """A stream may have sent late text or reasoning as a second item. The first holds it now, so that one is empty."""
    late = ({"id": item_id(prefix, message.id, 1), "type": "reasoning", "summary": []} for prefix in ("msg", "rs"))
    return [*items_of(message.view()), *late]


async def find_item(services: Services, session: Session, name: str) -> Found:
    if found := (await find_items(services, session, [name])).get(name):
        return found
    raise NotFound("This conversation has no item with that id.", code="item_not_found")


def unheld(items: Sequence[Item], held: Collection[str]) -> list[Item]:
    """Without those that are held, and with each id once."""
    seen, fresh = set(held), []
    for item in items:
        if item.id not in seen:
            fresh.append(item)
        if item.id and _KEPT_ID.fullmatch(item.id):
            seen.add(item.id)
    return fresh


def one_message_each(session_id: str, items: Sequence[Item], copied: Collection[str]) -> list[NewMessage]:
    """So that a conversation's items keep their ids, and can be erased singly."""

    def with_id(item: Item, body: Message) -> Message:
        # An id of this session's own making could come to name another message.
        kept = item.id and _KEPT_ID.fullmatch(item.id) and (locate_item(item.id) or ("",))[0] != session_id
        return with_private(body, **{GIVEN_ID: item.id}) if kept else body

    return [NewMessage(with_id(item, body)) for item in items if (body := message_of(item, copied))]


def insert_item_rows(session: Session, stored: Sequence[StoredMessage]) -> list[Write]:
    """The ids that the messages came with, and what they were copied from."""
    named, copied = [], []
    for message in (message for message in stored if PRIVATE_FIELD in message.body):
        own, private = (
            {"tenant": session.tenant, "session_id": session.id, "seq": message.seq},
            message.body[PRIVATE_FIELD],
        )
        if GIVEN_ID in private:
            named.append(own | {"item_id": private[GIVEN_ID]})
        if source := locate_item(private.get(SOURCE, "")):
            copied.append(own | {"source_id": source[0], "source_seq": source[1]})
    return [*insert_rows(item_ids, named), *insert_rows(copies, copied)]


async def dereferenced(request: ApiRequest, entries: list[Any], kinds: Sequence[str]) -> tuple[list[Any], set[str]]:
    """The entries with the stored item in place of each `item_reference`, and the ids of those."""
    if "item_reference" not in kinds:
        return entries, set()
    references = {at: str(entries[at].get("id")) for at, kind in enumerate(kinds) if kind == "item_reference"}
    by_owner = defaultdict(list)
    for name in references.values():
        if place := locate_item(name):
            by_owner[place[0]].append(name)
    found: dict[str, Found] = {}
    for owner, names in by_owner.items():
        found |= await find_items(request.services, await request.own_session(owner), names)
    for at, name in references.items():
        if name not in found:
            raise NotFound(f"The `item_reference` at {at} names no stored item.", code="item_not_found")
    return [found[references[at]].item if at in references else entry for at, entry in enumerate(entries)], set(found)


async def user_of_items(request: ApiRequest, ids: Iterable[str | None], user: str | None) -> str | None:
    """Whose the items are, as far as their ids tell. It must be `user`, if that is given, and one user for all."""
    owners = iter({place[0] for name in ids if name and (place := locate_item(name))})
    while some := list(islice(owners, _IDS_A_QUERY)):
        named = sessions.c.id.in_(some), sessions.c.tenant == request.caller.tenant, sessions.c.user.is_not(None)
        for row in await request.services.database.execute(select(*SESSION_COLUMNS).where(*named)):
            to_session(row).check_user(user)
            user = row.user
    return user


async def page_items(services: Services, session: Session, paging: Paging, first: View | None = None) -> list[View]:
    """One more than the limit, where more follow. `first` stands before the log, at seq 0."""
    cursor, newest_first = await _cursor(services, session, paging.after), paging.order == "desc"
    after, through = (0, cursor) if newest_first else (max((cursor or 0) - 1, 0), None)
    read = await services.log.read(
        session, after=after, through=through, limit=paging.limit + 2, newest_first=newest_first
    )
    views = [message.view() for message in read]
    if first and (newest_first or not cursor):
        views.insert(len(views) if newest_first else 0, first)
    items = [item for view in views for item in items_of(view)[:: -1 if newest_first else 1]]
    start = next((at + 1 for at, item in enumerate(items) if item["id"] == paging.after), 0)
    return items[start : start + paging.limit + 1]


async def _cursor(services: Services, session: Session, after: str | None) -> int | None:
    if after is None:
        return None
    if found := (await find_items(services, session, [after])).get(after):
        return found.message.seq
    # A client may delete items while it pages.
    if place := locate_item(after):
        return place[1]
    raise InvalidRequest("`after` must be the id of an item of this list.", param="after")
