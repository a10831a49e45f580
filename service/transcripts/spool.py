"""The spool: checked records in a temporary file, so that a file of any size and order is read in bounded memory."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from itertools import count

import orjson

from service.transcripts.records import BadLine, Fields, as_line, checked

_CHUNK_BYTES = 64 * 1024
_MAX_LEFT_OUT = 20
"""Different things that are named. More would not be read."""


class Spool:
    """Records in the order of the import. A session's record may come after its messages, and sessions may be mixed."""

    def __init__(self, overrides: Fields) -> None:
        self.sessions = self.size = 0
        self.skipped: list[str] = []
        """Each conversation that could not be read, with the cause."""
        self._numbers = count()
        self.notes: Counter[str] = Counter()
        self._overrides = overrides
        self._rows = sqlite3.connect("")  # A private file that goes with the process.
        self._rows.execute("CREATE TABLE records (session, is_message, record)")
        self._rows.execute("CREATE INDEX in_order ON records (session, is_message)")

    def new_session(self) -> int:
        self.sessions += 1
        return next(self._numbers)

    def discard(self, session: int) -> None:
        self.sessions -= 1
        self._rows.execute("DELETE FROM records WHERE session = ?", (session,))

    def describe(self, session: int, line: int, head: Fields) -> None:
        self._add(session, line, "session", head | self._overrides)

    def add(self, session: int, line: int, message: Fields) -> None:
        self._add(session, line, "message", message)

    def note(self, text: str) -> None:
        """Count something that the user should hear."""
        self.notes[text] += 1

    def leave_out(self, what: str) -> None:
        text = f"Left out: {what}"
        self.note(text if text in self.notes or len(self.notes) < _MAX_LEFT_OUT else "Left out: other things")

    def chunks(self) -> Iterator[bytes]:
        chunk = bytearray()
        for (record,) in self._rows.execute("SELECT record FROM records ORDER BY session, is_message, rowid"):
            chunk += record
            if len(chunk) >= _CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk)

    def close(self) -> None:
        self._rows.close()

    def _add(self, session: int, line: int, kind: str, fields: Fields) -> None:
        record = {kind: fields, "line": line}
        try:
            written = as_line(record)
        except orjson.JSONEncodeError as error:
            raise BadLine(line, f"this {kind} cannot be stored: {error}") from None
        checked(record, line)
        self.size += len(written)
        self._rows.execute("INSERT INTO records VALUES (?, ?, ?)", (session, kind == "message", written))
