"""Literal search, for an operator: it finds any part of any word or number, which a search by terms does not."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_RUN = re.compile(r"[^\W_]+")
_NOT_WORDS = {"role", "type", "id", "tool_call_id", "data", "file_data", "signature", "detail", "format"}
"""A message's fields that hold labels or encoded bytes, in which any short number would be found."""


class LiteralQuery:
    """Words to find as a phrase, or else each somewhere, whatever their case, width, accents, spaces and marks."""

    def __init__(self, text: str) -> None:
        self._phrase = _squeezed(text)
        self._words = [word for word in map(_squeezed, text.split()) if word]
        self._signs = text.strip()

    def is_in(self, text: str) -> bool:
        if not self._phrase:
            return self._signs in text
        squeezed = _squeezed(text)
        return all(word in squeezed for word in self._words)

    def locate(self, text: str) -> tuple[int, int]:
        """Where the phrase, or else its longest word, stands in a text that holds the query."""
        if not self._phrase:
            return (start := text.find(self._signs)), start + len(self._signs)
        squeezed = _squeezed(text)
        wanted = self._phrase if self._phrase in squeezed else max(self._words, key=len)
        start = squeezed.find(wanted)
        return _offset(text, start), _offset(text, start + len(wanted) - 1) + 1


def words_in(value: Any) -> Iterator[str]:
    """Every text in a message or other JSON value: its content, tool arguments, reasoning and metadata."""
    if isinstance(value, dict):
        for key, each in value.items():
            if key == "arguments" and isinstance(each, str):
                yield _unescaped(each)
            elif key == "metadata":
                yield orjson.dumps(each).decode()
            elif key not in _NOT_WORDS:
                yield from words_in(each)
    elif isinstance(value, list):
        for each in value:
            yield from words_in(each)
    elif isinstance(value, str) and not re.match(r"data:[\w/+.-]+;base64,", value):
        yield _unescaped(value) if value.startswith(("{", "[")) else value


def _unescaped(text: str) -> str:
    """JSON with its `\\u5317` written as 北."""
    if "\\u" in text:
        with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
            return orjson.dumps(orjson.loads(text)).decode()
    return text


def _squeezed(text: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKD", text).casefold())


def _offset(text: str, squeezed_offset: int) -> int:
    for run in _RUN.finditer(text):
        if squeezed_offset < (length := len(_squeezed(run[0]))):
            return run.start() + squeezed_offset * len(run[0]) // length
        squeezed_offset -= length
    return len(text)
