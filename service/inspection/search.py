"""Finds words in all that is stored for one session. It reads the records themselves, and no index."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from sqlalchemy import select

from service.cache.tables import entries
from service.concurrency.offload import offload_if_large
from service.conversation.messages import StoredMessage, quotable_text
from service.conversation.sessions import Session
from service.profiles.tables import entries as profile_entries
from service.search.literal import LiteralQuery, words_in
from service.services import Services
from service.storage.schema import summary_chapters

Place = Literal["summary", "cache", "profile", "settings"]

_EXCERPT_CHARACTERS = 70
"""Shown on each side of the words: about a line."""
_TOKEN_BYTES = 4


@dataclass(slots=True)
class Matches:
    page: list[dict[str, Any]] = field(default_factory=list)
    total: int = 0


async def search_messages(services: Services, session: Session, query: LiteralQuery, after: int, limit: int) -> Matches:
    """The first `limit` matching messages past the seq `after`, and the number of all that match."""
    found = Matches()

    def scan(batch: Sequence[StoredMessage]) -> None:
        for message in batch:
            if query.is_in(text := _text(message.body)):
                found.total += 1
                if message.seq > after and len(found.page) < limit:
                    found.page.append(_match(message, text, *query.locate(text)))

    async for batch in services.log.batches(session):
        await offload_if_large(_TOKEN_BYTES * sum(message.tokens for message in batch), partial(scan, batch))
    return found


async def other_places(services: Services, session: Session, query: LiteralQuery) -> list[Place]:
    """Where else the session, or its user's profile, holds the words. Every version of its summary counts."""
    read = services.database.execute
    chapters = await read(select(summary_chapters.c.text).where(summary_chapters.c.session_id == session.id))
    cached = await read(select(entries.c.question, entries.c.message).where(entries.c.session_id == session.id))
    of_user = profile_entries.c.tenant == session.tenant, profile_entries.c.user == session.user
    profile = await read(select(profile_entries.c.text).where(*of_user)) if session.user else ()
    places: dict[Place, list[Any]] = {
        "summary": [row.text for row in chapters],
        "cache": [list(row) for row in cached],
        "profile": [row.text for row in profile],
        "settings": [session.system, session.title, {"metadata": session.metadata}],
    }
    return [place for place, values in places.items() if await holds(values, query)]


async def looked_up(services: Services, session: Session, report: Mapping[str, Any]) -> list[str]:
    """The passages of this session that the history tool gave the model in one turn."""
    lookups = (report.get("history_tool") or {}).get("lookups", ())
    quotes = [quote for lookup in lookups for quote in lookup["quoted"] if not quote.get("foreign")]
    found = await services.log.at(session, {quote["seq"] for quote in quotes})
    texts = {message.seq: quotable_text(message.body) for message in found}
    return [texts[quote["seq"]][quote["start"] : quote["end"]] for quote in quotes if quote["seq"] in texts]


async def holds(values: Iterable[Any], query: LiteralQuery) -> bool:
    """Whether one of the messages or texts holds the words."""
    texts = list(map(_text, values))
    return await offload_if_large(sum(map(len, texts)), lambda: any(map(query.is_in, texts)))


def _text(value: Any) -> str:
    return "\n".join(words_in(value))


def _match(message: StoredMessage, text: str, start: int, end: int) -> dict[str, Any]:
    first, last = max(start - _EXCERPT_CHARACTERS, 0), end + _EXCERPT_CHARACTERS
    return {
        "id": str(message.seq),
        "seq": message.seq,
        "role": message.role,
        "before": "…" * (first > 0) + text[first:start],
        "found": text[start:end],
        "after": text[end:last] + "…" * (last < len(text)),
    }
