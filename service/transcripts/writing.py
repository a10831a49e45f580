"""Exported records as a file, written piece by piece so that no session is held whole."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

import orjson

from service.conversation.messages import Message, body_of, text_of
from service.providers.formatters import sharegpt_entries
from service.transcripts.cells import EXTRA_COLUMN, guarded
from service.transcripts.records import Fields

Transcript = tuple[Fields, Iterator[Message]]
Writer = Callable[[Iterable[Transcript]], Iterator[str]]

_CSV_HEADER = ("session", "role", "name", "content", "created_at", EXTRA_COLUMN)


def transcripts(records: Iterable[Fields]) -> Iterator[Transcript]:
    """The records, grouped by session. Each must be read to its end before the next."""
    begun = 0

    def number(record: Fields) -> int:
        nonlocal begun
        begun += "session" in record
        return begun

    for _, run in groupby(records, key=number):
        yield _transcript(run)


def _transcript(records: Iterator[Fields]) -> Transcript:
    return next(records)["session"], (record["message"] for record in records)


def _json(value: Any) -> str:
    return orjson.dumps(value).decode()


def _object(fields: Fields, key: str, items: Iterable[Any]) -> Iterator[str]:
    """`fields`, and last a list under `key`."""
    yield _json(fields | {key: []}).removesuffix("]}")
    for place, item in enumerate(items):
        yield ("," if place else "") + _json(item)
    yield "]}"


def _lines(objects: Iterable[Iterator[str]]) -> Iterator[str]:
    for pieces in objects:
        yield from pieces
        yield "\n"


def _list(objects: Iterable[Iterator[str]]) -> Iterator[str]:
    yield "["
    for place, pieces in enumerate(objects):
        yield ",\n" if place else "\n"
        yield from pieces
    yield "\n]\n"


def _whole(sessions: Iterable[Transcript]) -> Iterator[Iterator[str]]:
    return (_object(head, "messages", messages) for head, messages in sessions)


def _as_sent(head: Fields, messages: Iterable[Message]) -> Iterator[Message]:
    if head["system"]:
        yield {"role": "system", "content": head["system"]}
    yield from map(body_of, messages)


def _openai(sessions: Iterable[Transcript]) -> Iterator[str]:
    return _lines(_object({}, "messages", _as_sent(*session)) for session in sessions)


def _sharegpt(sessions: Iterable[Transcript]) -> Iterator[str]:
    def entries(session: Transcript) -> Iterator[Fields]:
        for message in _as_sent(*session):
            yield from sharegpt_entries(message)

    return _list(_object({"id": session[0]["id"]}, "conversations", entries(session)) for session in sessions)


def _csv(sessions: Iterable[Transcript]) -> Iterator[str]:
    yield "\ufeff" + _row(_CSV_HEADER)  # Without the mark, Excel garbles Chinese.
    for head, messages in sessions:
        opening: Fields = {"session": head}
        for message in messages:
            shown = {"role": message["role"], "name": message.get("name", ""), "content": text_of(message)}
            shown["created_at"] = message["created_at"]
            rest = {key: value for key, value in message.items() if not _comes_back(key, value, shown)}
            extra = opening | {"message": rest} | ({} if "content" in message else {"without": "content"})
            yield _row((head["id"], *shown.values(), _json(extra)))
            opening = {}
        if opening:
            yield _row((head["id"], "", "", "", "", _json(opening)))


def _comes_back(key: str, value: Any, shown: Fields) -> bool:
    if key == "name":
        return bool(value) and value == value.strip()
    return (key, value) == ("status", "complete") or (key in shown and shown[key] == value)


def _row(cells: Iterable[str]) -> str:
    written = io.StringIO()
    csv.writer(written, quoting=csv.QUOTE_ALL).writerow(map(guarded, cells))
    return written.getvalue()


WRITERS: dict[str, Writer] = {
    "jsonl": lambda sessions: _lines(_whole(sessions)),
    "json": lambda sessions: _list(_whole(sessions)),
    "csv": _csv,
    "openai": _openai,
    "sharegpt": _sharegpt,
}
