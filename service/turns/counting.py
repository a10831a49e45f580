"""Gives messages their place in the log and their token count."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import update

from service.concurrency.offload import offload_if_large
from service.conversation.messages import NewMessage, StoredMessage, size_of
from service.conversation.sessions import Session, now
from service.providers.models import Models
from service.storage.database import Database
from service.storage.log import MessageLog
from service.storage.schema import sessions
from service.storage.writes import guarded
from service.tokens.counter import TokenCounter


async def numbered(owner: str, after: int, new: Sequence[NewMessage], counter: TokenCounter) -> list[StoredMessage]:
    moment = now()

    def count() -> list[StoredMessage]:
        return [
            StoredMessage(
                owner, seq, each.body, counter.message(each.body), counter.name, each.created_at or moment, each.status
            )
            for seq, each in enumerate(new, after + 1)
        ]

    return await offload_if_large(sum(size_of(each.body) for each in new), count)


async def recounted(messages: Sequence[StoredMessage], counter: TokenCounter) -> list[StoredMessage]:
    """Forks with different models share rows, so a stored count is corrected when read and never rewritten."""

    def count() -> list[StoredMessage]:
        return [
            each
            if each.counter == counter.name
            else replace(each, tokens=counter.message(each.body), counter=counter.name)
            for each in messages
        ]

    return await offload_if_large(sum(size_of(each.body) for each in messages if each.counter != counter.name), count)


async def recount_totals(database: Database, log: MessageLog, models: Models, session: Session) -> None:
    """Correct a session's token totals after a change of model."""
    counter = await models.counter(session.model)
    total = covered = 0
    async for batch in log.batches(session):
        for message in await recounted(batch, counter):
            total += message.tokens
            covered += message.tokens if message.seq <= session.summary_through else 0
    row = sessions.c
    # Turns and summaries that came meanwhile have added their own counts.
    totals = {
        "history_tokens": guarded(row.history_tokens + (total - session.history_tokens), row.epoch == session.epoch),
        "summary_covered_tokens": row.summary_covered_tokens + (covered - session.summary_covered_tokens),
    }
    await database.execute(update(sessions).where(row.id == session.id).values(totals))
