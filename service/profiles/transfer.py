"""A profile in an export, and back from an import. Each entry travels with the session that it quotes."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from service.conversation.errors import InvalidRequest
from service.conversation.messages import StoredMessage, text_of
from service.conversation.sessions import Session, new_id
from service.conversation.shapes import ClosedShape, ListOf, Name, Time
from service.profiles.entries import LONGEST_ENTRY, Entry, Topic
from service.profiles.progress import insert_progress
from service.profiles.store import insert_entries
from service.storage.writes import Write

_Seq = Annotated[int, Field(ge=0, le=10_000_000)]
EntryText = Annotated[str, Field(min_length=1, max_length=LONGEST_ENTRY, pattern=r"\S")]


class EntryRecord(ClosedShape):
    id: Name
    text: EntryText
    topic: Topic = "other"
    said_at: Time
    by_hand: bool = False
    seq: _Seq | None = Field(None, description="The message that it quotes. Null for an entry added by hand.")
    replaced_by: Name | None = None


class ProfileRecord(ClosedShape):
    entries: ListOf[EntryRecord] = Field(default_factory=list)
    read_through: _Seq = Field(0, description="The last message that has been read for the profile.")


def profile_record(entries: Sequence[Entry], read_through: int) -> dict[str, Any]:
    records = [{name: getattr(each, name) for name in EntryRecord.model_fields} for each in entries]
    return {"entries": records, "read_through": read_through}


class ImportedProfiles:
    """The entries of one import. They get new ids, and keep their links across sessions."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self._seen: set[str] = set()
        self._entries: list[tuple[Session, str, list[Entry]]] = []
        self._progress: list[Write] = []

    def add(self, session: Session, record: ProfileRecord, quoted: set[str]) -> None:
        """`quoted` are the ids of the entries whose source was found among the session's messages."""
        if session.user is None:
            raise InvalidRequest("a session with a `profile` needs a `user`")
        entries = []
        for each in record.entries:
            if each.id not in quoted and not (each.by_hand and each.seq is None):
                raise InvalidRequest(f"the profile entry {each.id} quotes no user message of this session")
            if each.id not in self._seen:
                self._seen.add(each.id)
                source = None if each.seq is None else session.id
                replaced_by = each.replaced_by and self._new_id(each.replaced_by)
                entries.append(
                    Entry(
                        self._new_id(each.id),
                        each.text,
                        each.topic,
                        each.said_at,
                        each.by_hand,
                        source,
                        each.seq,
                        replaced_by,
                    )
                )
        self._entries.append((session, session.user, entries))
        self._progress.append(insert_progress(session, min(record.read_through, session.last_seq)))

    def writes(self) -> list[Write]:
        replacing = {each.replaced_by for *_, entries in self._entries for each in entries if each.replaced_by}
        return self._progress + [
            write
            for session, user, entries in self._entries
            for write in insert_entries(session.tenant, user, entries, replacing)
        ]

    def _new_id(self, old: str) -> str:
        return self._ids.setdefault(old, new_id("entry"))


def quoted_in(record: ProfileRecord, messages: Sequence[StoredMessage]) -> set[str]:
    """The ids of the entries whose source is among `messages`. One that was corrected need not match it."""
    said = {each.seq: text_of(each.body) for each in messages if each.role == "user"}
    return {each.id for each in record.entries if each.seq in said and (each.by_hand or each.text in said[each.seq])}
