"""The rows of summaries. A version lists the ids of its chapters, so versions share the chapters that they agree on."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any, Literal

from sqlalchemy import insert, literal, select
from sqlalchemy.ext.asyncio import AsyncConnection

from service.conversation.chapters import Chapter
from service.conversation.sessions import Session, Summary, now
from service.storage.database import AnyRow
from service.storage.schema import summaries, summary_chapters
from service.storage.writes import Write, insert_row, insert_rows

Source = Literal["rolling", "rebuild", "manual", "erasure"]

_CHAPTER_FIELDS = tuple(field.name for field in fields(Chapter))
_VERSION_FIELDS = ("version", "through_seq", "covered_tokens")


def to_chapter(row: AnyRow) -> Chapter:
    return Chapter(*(getattr(row, name) for name in _CHAPTER_FIELDS))


def insert_summary(session: Session, summary: Summary, source: Source, new: Iterable[Chapter]) -> list[Write]:
    """Inserts for a version, and for `new`: the chapters that were written on the way to it."""
    owner = {"tenant": session.tenant, "session_id": session.id, "created_at": now()}
    version = {name: getattr(summary, name) for name in _VERSION_FIELDS}
    rows = [owner | {name: getattr(chapter, name) for name in _CHAPTER_FIELDS} for chapter in new]
    return [
        insert_row(summaries, **owner, **version, source=source, chapters=[each.id for each in summary.chapters]),
        *insert_rows(summary_chapters, rows),
    ]


def summary_columns(summary: AnyRow | Summary | None) -> dict[str, Any]:
    """What a session's row says of its current summary."""
    values = (summary.version, summary.through_seq, summary.covered_tokens) if summary else (0, 0, 0)
    return dict(zip(("summary_version", "summary_through", "summary_covered_tokens"), values, strict=True))


async def newest_within(connection: AsyncConnection, session_id: str, through_seq: int) -> AnyRow | None:
    """The row of the newest version that covers nothing after `through_seq`."""
    usable = select(summaries).where(summaries.c.session_id == session_id, summaries.c.through_seq <= through_seq)
    return (await connection.execute(usable.order_by(summaries.c.version.desc()).limit(1))).first()


async def copy_version(connection: AsyncConnection, version: AnyRow, fork_id: str) -> None:
    """Give a fork this version, its chapters, and the hand-written ones that went into them.

    With a hand-written chapter come the model's earlier ones, by which an erase tells whose sentences it holds.
    """
    chapter = summary_chapters.c
    own = chapter.session_id == version.session_id
    listed = chapter.id.in_(version.chapters)
    read = await connection.scalars(select(chapter.corrections).where(own, listed))
    needed = {*version.chapters, *(each for ids in read for each in ids)}
    if await connection.scalar(select(chapter.id).where(own, chapter.id.in_(needed), chapter.by_hand).limit(1)):
        earlier = (chapter.through_seq <= version.through_seq, chapter.created_at <= version.created_at)
        needed.update(await connection.scalars(select(chapter.id).where(own, ~chapter.by_hand, *earlier)))
    for table, rows in (
        (summaries, (summaries.c.session_id == version.session_id) & (summaries.c.version == version.version)),
        (summary_chapters, own & chapter.id.in_(needed)),
    ):
        copied = (literal(fork_id) if column.name == "session_id" else column for column in table.c)
        await connection.execute(insert(table).from_select(list(table.c), select(*copied).where(rows)))
