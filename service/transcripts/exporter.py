"""Sessions as a stream of records."""

from collections.abc import AsyncIterator, Sequence

from service.conversation.messages import PRIVATE_FIELD, StoredMessage
from service.conversation.sessions import Session
from service.profiles.entries import Entry
from service.profiles.transfer import profile_record
from service.services import Services
from service.storage.paging import Paging
from service.storage.sessions import blank_session
from service.summaries.transfer import summary_record
from service.transcripts.records import Fields, as_line

_SESSIONS_A_PAGE = 200


async def export_session(services: Services, session: Session, added: Sequence[Entry] = ()) -> AsyncIterator[bytes]:
    """One session's records; a fork's include the messages that it shares. `added` are entries with no source."""
    yield as_line({"session": await _head(services, session) | await _profile(services, session, added)})
    async for batch in services.log.batches(session):
        yield b"".join(as_line({"message": _message(each)}) for each in batch)


async def export_tenant(services: Services, tenant: str, user: str | None) -> AsyncIterator[bytes]:
    """Every session's records. Profile entries added by hand go with their user's first, or with an empty one."""
    store, after = services.profiles.store, None
    unwritten = {each for each in await store.users_with_added_entries(tenant) if user in (None, each)}

    async def added_for(owner: str | None) -> list[Entry]:
        if owner not in unwritten:
            return []
        unwritten.remove(owner)
        return await store.without_source(tenant, owner)

    while page := await services.sessions.page(tenant, Paging(_SESSIONS_A_PAGE, after), user=user):
        for session in page:
            async for lines in export_session(services, session, await added_for(session.user)):
                yield lines
        after = page[-1].id
    for owner in sorted(unwritten):
        empty = blank_session(tenant, await services.models.name(None), user=owner)
        async for lines in export_session(services, empty, await added_for(owner)):
            yield lines


async def _profile(services: Services, session: Session, added: Sequence[Entry]) -> Fields:
    if session.user is None:
        return {}
    entries = [*added, *await services.profiles.store.quoting(session.id)]
    done = await services.profiles.progress.of(session)
    read_through = done.read_through if done else session.fork_seq
    return {"profile": profile_record(entries, read_through)} if entries or read_through else {}


def _message(message: StoredMessage) -> Fields:
    """A message as it is exported. The private field holds an item's id, and ids do not outlive an export."""
    body = {key: value for key, value in message.body.items() if key != PRIVATE_FIELD}
    return body | {"seq": message.seq, "created_at": message.created_at, "status": message.status}


async def _head(services: Services, session: Session) -> Fields:
    summary = await services.summaries.version(session.id, session.summary_version) if session.summary_version else None
    kept = (
        "id",
        "model",
        "surface",
        "system",
        "user",
        "metadata",
        "title",
        "external_id",
        "paused",
        "created_at",
        "last_seq",
        "pins",
    )
    return {
        **{name: getattr(session, name) for name in kept},
        **session.options,
        "summary": summary_record(summary) if summary else None,
    }
