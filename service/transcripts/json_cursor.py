"""A streaming JSON reader, so that only one message is in memory and each has its line number."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from service.conversation.jsontext import loads
from service.transcripts.records import BadLine
from service.transcripts.source import LONGEST_VALUE, Source

_STEP = 64 * 1024
_LONGEST_TOKEN = 32
_SPACE = " \t\r\n\ufeff"
_SPACES = re.compile(f"[{_SPACE}]*")


class JsonCursor:
    def __init__(self, source: Source) -> None:
        self.line = 1
        self._pieces = source.lines(_STEP)
        self._decoder = json.JSONDecoder()
        self._text = ""
        self._at = 0

    def peek(self) -> str:
        """The next character that is not space; empty at the end of the file."""
        while self._at < len(self._text) or self._read_more():
            character = self._text[self._at]
            if character not in _SPACE:
                return character
            spaces = next(_SPACES.finditer(self._text, self._at))[0]
            self._at += len(spaces)
            self.line += spaces.count("\n")
        return ""

    def value(self) -> Any:
        """The next value, whole."""
        self.peek()
        while True:
            try:
                _, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or self._near_end(error.pos)
                if not (is_cut and self._read_more()):
                    line = self.line + self._text.count("\n", self._at, error.pos)
                    raise BadLine(line, f"not valid JSON: {error.msg.removesuffix(' at').lower()}") from None
            except (RecursionError, ValueError):
                raise BadLine(self.line, "a value nests too deep, or a number is too long") from None
            else:
                if not (self._near_end(end) and self._read_more()):
                    return self._take(end)

    def items(self) -> Iterator[int]:
        """The line of each item of a list. The caller reads the item."""
        return self._entries("[", "]")

    def keys(self) -> Iterator[str]:
        """Each key of an object. The caller reads its value."""
        for _ in self._entries("{", "}"):
            self._expect('"', step=0)
            key: str = self.value()
            self._expect(":")
            yield key

    def _entries(self, opening: str, closing: str) -> Iterator[int]:
        self._expect(opening)
        more = self.peek() != closing
        while more:
            self.peek()
            yield self.line
            self._expect("," + closing, step=0)
            if more := self.peek() == ",":
                self._at += 1
                if self.peek() == closing:
                    raise BadLine(self.line, f"not valid JSON: a comma stands before {closing!r}")
        self._at += 1

    def _expect(self, choices: str, step: int = 1) -> None:
        found = self.peek()
        if not found or found not in choices:
            ended = "" if found else ", but the file ends"
            raise BadLine(self.line, f"not valid JSON: expecting {' or '.join(map(repr, choices))}{ended}")
        self._at += step

    def _take(self, end: int) -> Any:
        """The value that ends at `end`, parsed again as the service parses JSON."""
        written, line = self._text[self._at : end], self.line
        self._at, self.line = end, line + written.count("\n")
        try:
            return loads(written.encode(errors="replace"))
        except json.JSONDecodeError as error:
            raise BadLine(line + error.lineno - 1, f"not valid JSON: {error.msg}") from None

    def _near_end(self, place: int) -> bool:
        return place + _LONGEST_TOKEN > len(self._text)

    def _read_more(self) -> bool:
        """Read on, at least doubling what is held, so that a long value is not parsed over and over."""
        held = len(self._text) - self._at
        if held > LONGEST_VALUE:
            raise BadLine(self.line, f"a value is longer than {LONGEST_VALUE} characters")
        pieces, size = [], 0
        while size < max(held, _STEP) and (more := list(islice(self._pieces, 8))):
            pieces += more
            size += sum(map(len, more))
        if pieces:
            self._text, self._at = self._text[self._at :] + "".join(pieces), 0
        return bool(pieces)
