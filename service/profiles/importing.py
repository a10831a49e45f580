"""Takes the profile entries of an import, once the messages that they quote have arrived."""

from collections.abc import Mapping, Sequence
from typing import Any

from service.conversation.errors import InvalidRequest
from service.conversation.messages import StoredMessage, text_of
from service.conversation.sessions import Session, new_id
from service.profiles.entries import Entry
from service.profiles.progress import insert_progress
from service.profiles.records import EntryRecord, ProfileRecord
from service.profiles.store import insert_entries
from service.storage.writes import Write


class ImportedProfiles:
    """The entries of one import. They get new ids, and keep their links across sessions."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}
        self._seen: set[str] = set()
        self._entries: list[tuple[Session, str, list[Entry]]] = []
        self._progress: list[Write] = []

    def add(self, session: Session, record: ProfileRecord, matches: Mapping[str, bool]) -> None:
        """`matches` is what `match_sources` found in all of the session's messages."""
        if session.user is None:
            raise InvalidRequest("a session with a `profile` needs a `user`")
        entries = []
        for each in record.entries:
            # Its message was erased while the export ran, or was taken out of the file. The entry goes with it.
            if each.seq is not None and each.id not in matches:
                continue
            if not matches.get(each.id, each.by_hand):
                raise InvalidRequest(f"the profile entry {each.id} quotes no user message of this session")
            if each.id not in self._seen:
                self._seen.add(each.id)
                entries.append(self._entry(session, each))
        self._entries.append((session, session.user, entries))
        self._progress.append(insert_progress(session, min(record.read_through, session.last_seq)))

    def writes(self) -> list[Write]:
        replacing = {each.replaced_by for *_, entries in self._entries for each in entries if each.replaced_by}
        return self._progress + [
            write
            for session, user, entries in self._entries
            for write in insert_entries(session.tenant, user, entries, replacing)
        ]

    def _entry(self, session: Session, record: EntryRecord) -> Entry:
        renamed: dict[str, Any] = {
            "id": self._new_id(record.id),
            "session_id": None if record.seq is None else session.id,
            "replaced_by": record.replaced_by and self._new_id(record.replaced_by),
        }
        return Entry(**dict(record) | renamed)

    def _new_id(self, old: str) -> str:
        return self._ids.setdefault(old, new_id("entry"))


def match_sources(record: ProfileRecord, messages: Sequence[StoredMessage]) -> dict[str, bool]:
    """For each entry whose source is among `messages`, whether it quotes the user there, or was corrected."""
    by_seq = {each.seq: each for each in messages}
    return {
        each.id: source.role == "user" and (each.by_hand or each.text in text_of(source.body))
        for each in record.entries
        if (source := by_seq.get(each.seq or 0))
    }
