"""A summary in an export, and back from an import."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import Any, Self

from pydantic import Field, model_validator

from service.conversation.chapters import Chapter, joined
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Summary, new_id
from service.conversation.shapes import ClosedShape, ListOf, RecordSeq
from service.tokens.counter import TokenCounter

_LONGEST_TEXT = 1_000_000
"""Characters: ten corrections of the greatest length."""
_MOST_ITEMS = 10_000


class ChapterRecord(ClosedShape):
    after_seq: RecordSeq = Field(description="It covers the messages after this one, up to `through_seq`.")
    through_seq: RecordSeq
    text: str = Field(max_length=_LONGEST_TEXT)
    by_hand: bool = Field(False, description="An operator wrote it.")
    left_out: ListOf[tuple[RecordSeq, RecordSeq]] = Field(
        [], max_length=_MOST_ITEMS, description="The first and last seq of each run that the model refused to read."
    )


class SummaryRecord(ClosedShape):
    text: str = Field(min_length=1, max_length=_LONGEST_TEXT)
    through_seq: RecordSeq
    chapters: ListOf[ChapterRecord] = Field(
        [], max_length=_MOST_ITEMS, description="Ignored unless they add up to `text` and `through_seq`."
    )

    @model_validator(mode="after")
    def _chapters_are_in_order(self) -> Self:
        bounds = [seq for each in self.chapters for seq in (each.after_seq, each.through_seq)]
        if any(earlier > later for earlier, later in pairwise(bounds)):
            raise ValueError("the chapters must be in order, and must not overlap")
        return self


def chapter_record(chapter: Chapter) -> dict[str, Any]:
    return {name: getattr(chapter, name) for name in ChapterRecord.model_fields}


def summary_record(summary: Summary) -> dict[str, Any]:
    chapters = [chapter_record(each) for each in summary.chapters]
    return {"text": summary.text, "through_seq": summary.through_seq, "chapters": chapters}


class ImportedSummary:
    """An imported summary, whose chapters learn their sizes and dates as the session's messages arrive."""

    def __init__(self, record: SummaryRecord, began: datetime) -> None:
        def chapter(**given: Any) -> Chapter:
            return Chapter(new_id("chap"), tokens=0, covered_tokens=0, as_of=began, **given)

        self._chapters = [chapter(**dict(each)) for each in record.chapters]
        # Someone who edits the file edits `text`.
        if joined(self._chapters) != record.text or self._chapters[-1].through_seq != record.through_seq:
            self._chapters = [chapter(after_seq=0, through_seq=record.through_seq, text=record.text)]
        self._covered_tokens = 0

    def count(self, messages: Sequence[StoredMessage]) -> None:
        for message in messages:
            place = bisect_left(self._chapters, message.seq, key=lambda each: each.through_seq)
            if place == len(self._chapters):
                return
            self._covered_tokens += message.tokens
            if (old := self._chapters[place]).after_seq < message.seq:
                covered = old.covered_tokens + message.tokens
                self._chapters[place] = replace(old, covered_tokens=covered, as_of=message.created_at)

    def finish(self, counter: TokenCounter) -> Summary:
        chapters = [replace(each, tokens=counter.text(each.shown)) for each in self._chapters]
        return Summary.of(chapters, version=1, covered_tokens=self._covered_tokens)
