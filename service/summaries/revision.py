"""A revision: the next version of a summary while a job writes its chapters."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace

from service.context.ranges import union
from service.conversation.chapters import Chapter, joined
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session, new_id
from service.storage.log import MessageLog
from service.summaries.dialogue import Line, batches_within, to_lines
from service.summaries.outline import Outline
from service.summaries.prompts import Task
from service.summaries.writer import SHORTEST, SummaryWriter
from service.tokens.counter import TokenCounter

_LEAST_SHRINKING = 2
"""A chapter of its own is at most half as long as the messages that it stands for."""


class Revision:
    """The chapters of the version in progress. `counter` is that of the session's model, whose prompts hold them."""

    def __init__(
        self, chapters: Iterable[Chapter], share: int, log: MessageLog, writer: SummaryWriter, counter: TokenCounter
    ) -> None:
        self.chapters = list(chapters)
        self.written: list[Chapter] = []
        """All new chapters. Those that were merged away are stored too, for an erase to go back to."""
        self.batches: list[tuple[int, int]] = []
        """The last seq and the tokens of each batch that was read."""
        self._share = share
        self._log = log
        self._writer = writer
        self._counter = counter

    @property
    def _outline(self) -> Outline:
        return Outline(self.chapters, self._share)

    async def cover(self, session: Session, through: int) -> None:
        """Write chapters for all messages up to `through` that have none."""
        for after, end in self._outline.gaps(through):
            pages = self._log.batches(session, after=after, through=end)
            async for batch in batches_within(self._writer.room(self._task()), pages):
                await self._add(after, batch)
                after = batch[-1].seq

    async def fit(self) -> None:
        """Merge chapters until they fit their share, or the model will merge no more."""
        refused: set[tuple[Chapter, Chapter]] = set()
        while pair := next((each for each in self._outline.to_merge() if each not in refused), None):
            lines = [Line(each.through_seq, each.as_of.date(), "", each.text) for each in pair if each.text]
            others = [each for each in self.chapters if each not in pair]
            task = Task(self._length(Outline(others, self._share)))
            text = await self._writer.merge(task, lines) if lines else ""
            if text is None:
                refused.add(pair)
                continue
            first, last = pair
            merged = replace(last, after_seq=first.after_seq, covered_tokens=first.covered_tokens + last.covered_tokens)
            self._put(replace(merged, text=text, left_out=first.left_out + last.left_out), replaced=pair)

    async def _add(self, after: int, batch: Sequence[StoredMessage]) -> None:
        outline, counter = self._outline, self._counter
        lines, covered = await asyncio.to_thread(lambda: (to_lines(batch, counter), count_tokens(batch, counter)))
        chapter = Chapter("", after, batch[-1].seq, "", 0, covered, batch[-1].created_at)
        task = self._task()
        if old := outline.to_extend(after):
            task = replace(task, previous=old.text)
            chapter = replace(
                chapter, after_seq=old.after_seq, covered_tokens=old.covered_tokens + covered, left_out=old.left_out
            )
        elif not outline.is_rolling:
            task = replace(task, length=max(min(task.length, covered // _LEAST_SHRINKING), SHORTEST))
        text, left_out = await self._writer.read(task, lines)
        chapter = replace(chapter, text=text, left_out=chapter.left_out + tuple(left_out))
        self._put(chapter, replaced=[old] if old else [], also_read=outline.corrections)
        self.batches.append((chapter.through_seq, covered))

    def _task(self) -> Task:
        length = self._length(self._outline)
        return Task(length, correction=self._counter.clip(joined(self._outline.corrections), self._writer.longest // 2))

    def _length(self, outline: Outline) -> int:
        return max(min(outline.chapter_length, self._writer.longest), SHORTEST)

    def _put(self, chapter: Chapter, *, replaced: Sequence[Chapter], also_read: Sequence[Chapter] = ()) -> None:
        corrections = {each.id for each in (*replaced, *also_read) if each.by_hand}
        chapter = replace(
            chapter,
            id=new_id("chap"),
            by_hand=False,
            sources=tuple(each.id for each in replaced),
            corrections=tuple(sorted(corrections.union(*(each.corrections for each in replaced)))),
            left_out=tuple((first, last) for first, last in union([list(each) for each in chapter.left_out])),
        )
        chapter = replace(chapter, tokens=self._counter.text(chapter.shown))
        self.written.append(chapter)
        row = [*(each for each in self.chapters if each not in replaced), chapter]
        self.chapters = sorted(row, key=lambda each: (each.after_seq, each.through_seq))


def count_tokens(messages: Iterable[StoredMessage], counter: TokenCounter) -> int:
    """By this counter: a count that another one stored is not used."""
    return sum(each.tokens if each.counter == counter.name else counter.message(each.body) for each in messages)
