"""A profile as an export holds it. Each entry travels with the session that it quotes."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from service.conversation.shapes import ClosedShape, ListOf, Name, RecordSeq, Time
from service.profiles.entries import LONGEST_ENTRY, Entry, Topic

EntryText = Annotated[str, Field(min_length=1, max_length=LONGEST_ENTRY, pattern=r"\S")]


class EntryRecord(ClosedShape):
    id: Name
    text: EntryText
    topic: Topic = "other"
    said_at: Time
    by_hand: bool = False
    seq: RecordSeq | None = Field(None, description="The message that it quotes. Null for an entry added by hand.")
    replaced_by: Name | None = None


class ProfileRecord(ClosedShape):
    entries: ListOf[EntryRecord] = Field(default_factory=list)
    read_through: RecordSeq = Field(0, description="The last message that has been read for the profile.")


def profile_record(entries: Sequence[Entry], read_through: int) -> dict[str, Any]:
    records = [{name: getattr(each, name) for name in EntryRecord.model_fields} for each in entries]
    return {"entries": records, "read_through": read_through}
