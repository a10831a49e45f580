"""Erasing messages from a session's summary: the chapters that read them go, and the others stay.

A merged chapter gives way to the chapters that it was made of, so only the range that held the message is left
uncovered, for the worker to read again. `corrections.py` says what an operator's text loses.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from service.conversation.chapters import Chapter
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, Summary
from service.erasure.corrections import without_model_text, without_quotes
from service.storage.database import Database
from service.storage.log import tokens_between
from service.storage.schema import summaries, summary_chapters
from service.storage.summaries import insert_summary, summary_columns, to_chapter


async def erase_from_summary(
    database: Database, connection: AsyncConnection, session: Session, erased: Sequence[StoredMessage]
) -> dict[str, Any]:
    """The session's new summary columns. Call it in the transaction that has deleted the messages."""
    rows = await connection.execute(select(summary_chapters).where(summary_chapters.c.session_id == session.id))
    chapters = {row.id: to_chapter(row) for row in rows}
    if not chapters:
        return {}
    seqs = sorted(message.seq for message in erased)
    by_hand = {key: each for key, each in chapters.items() if each.by_hand}
    trimmed = await without_quotes(connection, session, list(by_hand.values()), erased)
    read_them = {
        each.id
        for each in chapters.values()
        if not each.by_hand and bisect_right(seqs, each.after_seq) < bisect_right(seqs, each.through_seq)
    }
    dead = _with_readers(read_them | trimmed.keys(), chapters.values())
    trimmed |= without_model_text(by_hand | trimmed, chapters, dead)
    dead = _with_readers(dead | trimmed.keys(), chapters.values())

    own = summaries.c.session_id == session.id
    versions = (await connection.execute(select(summaries).where(own).order_by(summaries.c.version))).all()
    spared = [each for each in versions if dead.isdisjoint(each.chapters)]
    doomed_versions = [each.version for each in versions if not dead.isdisjoint(each.chapters)]
    for key, doomed in ((summaries.c.version, doomed_versions), (summary_chapters.c.id, dead)):
        if doomed:
            statement = delete(key.table).where(key.table.c.session_id == session.id, key == bindparam("doomed"))
            await connection.execute(statement, [{"doomed": each} for each in doomed])

    kept = _survivors(versions[-1].chapters, chapters, dead, trimmed) if versions else []
    if not kept or (spared and spared[-1].chapters == [each.id for each in kept]):
        if not spared:
            return summary_columns(None)
        newest = spared[-1]
        covered = max(newest.covered_tokens - _tokens_through(newest.through_seq, erased), 0)
        this = update(summaries).where(own, summaries.c.version == newest.version)
        await connection.execute(this.values(covered_tokens=covered))
        return summary_columns(newest) | {"summary_covered_tokens": covered}
    current, through = versions[-1], kept[-1].through_seq
    covered = current.covered_tokens - _tokens_through(through, erased)
    if through < current.through_seq:
        covered = await tokens_between(connection, session, through=through)
    summary = Summary.of(kept, version=current.version + 1, covered_tokens=max(covered, 0))
    new = [each for each in kept if each.id not in chapters]
    await database.write_in(connection, *insert_summary(session, summary, "erasure", new))
    return summary_columns(summary)


def _tokens_through(seq: int, erased: Iterable[StoredMessage]) -> int:
    return sum(message.tokens for message in erased if message.seq <= seq)


def _with_readers(ids: set[str], chapters: Iterable[Chapter]) -> set[str]:
    """`ids`, and every chapter that was written from one of them, at any remove."""
    readers = defaultdict(list)
    for chapter in chapters:
        for source in chapter.sources + chapter.corrections:
            readers[source].append(chapter.id)
    found, unvisited = set(ids), list(ids)
    while unvisited:
        new = set(readers[unvisited.pop()]) - found
        found |= new
        unvisited += new
    return found


def _survivors(
    listed: Sequence[str], chapters: Mapping[str, Chapter], dead: set[str], trimmed: Mapping[str, Chapter]
) -> list[Chapter]:
    """A version's chapters, with each dead one replaced by the widest of its sources that live."""
    kept = [trimmed.get(each, chapters[each]) for each in listed if each not in dead or each in trimmed]
    unvisited = [chapters[each] for each in listed if each in dead]
    found: dict[str, Chapter] = {}
    while unvisited:
        whole = unvisited.pop()
        for key in (each for each in whole.sources + whole.corrections if each in chapters and each not in found):
            part = chapters[key]
            # A correction of another range was only read beside it.
            if whole.after_seq <= part.after_seq and part.through_seq <= whole.through_seq:
                found[part.id] = part
                unvisited += [part] if part.id in dead else []
    living = [trimmed.get(key, each) for key, each in found.items() if key not in dead or key in trimmed]
    for part in sorted(living, key=lambda each: (each.after_seq - each.through_seq, not each.by_hand)):
        if not any(_overlap(part, each) for each in kept):
            kept.append(part)
    return sorted((each for each in kept if each.shown), key=lambda each: (each.after_seq, each.through_seq))


def _overlap(one: Chapter, other: Chapter) -> bool:
    same = (one.after_seq, one.through_seq) == (other.after_seq, other.through_seq)
    return same or (one.after_seq < other.through_seq and other.after_seq < one.through_seq)
