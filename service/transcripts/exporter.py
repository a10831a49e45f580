"""Sessions as a stream of records."""

from collections.abc import AsyncIterator

from service.conversation.messages import PRIVATE_FIELD, StoredMessage
from service.conversation.sessions import Session
from service.services import Services
from service.storage.paging import Paging
from service.summaries.transfer import summary_record
from service.transcripts.records import Fields, as_line

_SESSIONS_A_PAGE = 200


async def export_session(services: Services, session: Session) -> AsyncIterator[bytes]:
    """A fork comes out whole, with the messages that it shares."""
    yield as_line({"session": await _head(services, session)})
    async for batch in services.log.batches(session):
        yield b"".join(as_line({"message": _message(each)}) for each in batch)


async def export_tenant(services: Services, tenant: str, user: str | None) -> AsyncIterator[bytes]:
    after = None
    while page := await services.sessions.page(tenant, Paging(_SESSIONS_A_PAGE, after), user=user):
        for session in page:
            async for lines in export_session(services, session):
                yield lines
        after = page[-1].id


def _message(message: StoredMessage) -> Fields:
    """The private field holds an item's id, and ids do not outlive an export."""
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
