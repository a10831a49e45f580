"""Sessions as a stream of records."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence

from service.conversation.messages import PRIVATE_FIELD, StoredMessage
from service.conversation.sessions import Session
from service.profiles.entries import Entry
from service.profiles.records import profile_record
from service.services import Services
from service.storage.paging import Paging
from service.storage.sessions import blank_session
from service.summaries.transfer import summary_record
from service.transcripts.records import Fields, as_line

_SESSIONS_A_PAGE = 100
_COLUMNS = (
    "id", "model", "surface", "system", "user", "metadata", "title", "external_id", "paused", "created_at", "last_seq",
    "pins",
)  # fmt: skip


async def session_records(
    services: Services, listed: Sequence[Session], added: Mapping[str, Sequence[Entry]] | None = None
) -> AsyncIterator[bytes]:
    """Their records; a fork's include the messages that it shares. `added` are entries with no source, by session."""
    for session, head in zip(listed, await _heads(services, listed, added or {}), strict=True):
        yield as_line({"session": head})
        async for batch in services.log.batches(session):
            yield b"".join(as_line({"message": _message(each)}) for each in batch)


async def tenant_records(services: Services, tenant: str, user: str | None) -> AsyncIterator[bytes]:
    """Every session's records. Profile entries added by hand go with their user's first, or with an empty one."""
    store = services.profiles.store
    unwritten = {each for each in await store.users_with_added_entries(tenant) if user in (None, each)}

    async def pages() -> AsyncIterator[list[Session]]:
        after = None
        while page := await services.sessions.page(tenant, Paging(_SESSIONS_A_PAGE, after), user=user):
            yield page
            after = page[-1].id
        for owner in sorted(unwritten):
            yield [blank_session(tenant, await services.models.name(None), user=owner)]

    async for page in pages():
        added = {}
        for session in page:
            if session.user in unwritten:
                unwritten.remove(session.user)
                added[session.id] = await store.without_source(tenant, session.user)
        async for lines in session_records(services, page, added):
            yield lines


async def _heads(services: Services, listed: Sequence[Session], added: Mapping[str, Sequence[Entry]]) -> list[Fields]:
    """The sessions' own records, read together so that each costs no queries of its own."""
    ids = [each.id for each in listed]
    summaries = await services.summaries.current_of(listed)
    progress = await services.profiles.progress.read_through(ids)
    quoting = defaultdict(list)
    for entry in await services.profiles.store.quoting(ids):
        quoting[entry.session_id].append(entry)

    def head(session: Session) -> Fields:
        summary = summaries.get(session.id)
        fields = {name: getattr(session, name) for name in _COLUMNS} | session.options
        fields["summary"] = summary_record(summary) if summary else None
        entries = [*added.get(session.id, ()), *quoting[session.id]]
        read_through = progress.get(session.id, session.fork_seq)
        if session.user is not None and (entries or read_through):
            fields["profile"] = profile_record(entries, read_through)
        return fields

    return [head(each) for each in listed]


def _message(message: StoredMessage) -> Fields:
    """A message as it is exported. The private field holds an item's id, and ids do not outlive an export."""
    body = {key: value for key, value in message.body.items() if key != PRIVATE_FIELD}
    return body | {"seq": message.seq, "created_at": message.created_at, "status": message.status}
