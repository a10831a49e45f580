"""A file's text, with line numbers for errors."""

import io
from collections.abc import Iterator
from typing import IO

from service.conversation.errors import InvalidRequest

FORMATS = (
    "Longtalk reads OpenAI messages (`role`, `content`), lists of them under `messages`, ShareGPT, CSV, and the "
    "exports of ChatGPT, Claude, Open WebUI, LibreChat and Longtalk"
)

LONGEST_VALUE = 32 * 2**20
"""Characters in one message or row."""


class Source:
    def __init__(self, file: IO[bytes], encoding: str) -> None:
        try:
            self._text = io.TextIOWrapper(file, encoding, newline="")
        except LookupError:
            raise InvalidRequest(f"There is no encoding {encoding!r}. Try utf-8, gbk, utf-16 or cp1252.") from None

    def lines(self, longest: int = LONGEST_VALUE) -> Iterator[str]:
        """The lines, from the start of the file. A longer line comes in pieces."""
        self._text.seek(0)
        number, encoding = 1, self._text.encoding
        try:
            line = self._text.readline(longest).removeprefix("\ufeff")
            while line:
                yield line
                number += line.endswith(("\n", "\r"))
                line = self._text.readline(longest)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                number += error.object[: error.start].count(b"\n")
            raise InvalidRequest(
                f"line {number}: this is not {encoding} text. Name the encoding with --encoding."
            ) from None


def quoted(value: object) -> str:
    """A value from the file, short and with no control characters, for an error."""
    text = repr(value)
    return text if len(text) <= 48 else f"{text[:47]}…"
