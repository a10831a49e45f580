"""CSV as spreadsheets save it: one message a row, under a header that need not be the first row."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import orjson

from service.conversation.frozen import frozen
from service.conversation.jsontext import loads
from service.transcripts.cells import EXTRA_COLUMN, unguarded
from service.transcripts.columns import UnusedColumns, find_columns
from service.transcripts.conversation import Conversation
from service.transcripts.dates import joined_time
from service.transcripts.options import ONE_CONVERSATION, ReadOptions
from service.transcripts.records import BadLine, Fields
from service.transcripts.source import FORMATS, LONGEST_VALUE, Source, quoted
from service.transcripts.spool import Spool

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50
"""Lines. A title and notes may stand above it."""
_PLAIN_IDS = ("id", "编号")


@frozen
class _Header:
    line: int
    delimiter: str
    cells: list[str]
    places: dict[str, int]
    """For each meaning, its column."""


def read_table(source: Source, spool: Spool, options: ReadOptions) -> None:
    csv.field_size_limit(LONGEST_VALUE)
    header, dates = _find_header(source, options.session_column), options.dates
    if "session" not in header.places and options.session_column != ONE_CONVERSATION:
        if options.session_column:
            raise BadLine(header.line, f"there is no column {quoted(options.session_column)}")
        _find_session_column(source, header, spool)
    for name in _unused(header).values():
        spool.leave_out(f"the column {quoted(name)}")
    if header.places.keys() & {"date", "created_at"}:
        dates.learn(_time(row) for _, row in _rows(source, header))
    conversations: dict[str, Conversation] = {}
    name = ""
    for line, row in _rows(source, header):
        # A merged cell is saved on its first row alone.
        name = row.get("session", "").strip() or name
        if name not in conversations:
            conversations[name] = Conversation(spool, dates, line)
            conversations[name].given = {"id": name}
        _add_row(conversations[name], line, row)
    for conversation in conversations.values():
        conversation.close()


def _add_row(conversation: Conversation, line: int, row: dict[str, str]) -> None:
    extra = _extra(line, row.get(EXTRA_COLUMN, ""))
    if "session" in extra:
        conversation.given = extra["session"]
    conversation.set_user(line, row.get("user", "").strip())
    if "session" in extra and not (row.get("role") or row.get("content")):
        return
    if "content" not in row:
        raise BadLine(line, "the row ends before its content")
    named = {key: row[key].strip() for key in ("name", "tool_call_id") if row.get(key, "").strip()}
    message = {"role": row.get("role"), "content": row["content"], "created_at": _time(row), **named}
    message |= extra.get("message", {})
    conversation.add(line, {key: value for key, value in message.items() if key != extra.get("without")})


def _extra(line: int, cell: str) -> Fields:
    with suppress(orjson.JSONDecodeError):
        extra = loads(cell.strip().encode() or b"{}")
        if isinstance(extra, dict) and all(isinstance(extra.get(key, {}), dict) for key in ("session", "message")):
            return extra
    raise BadLine(line, f"the column `{EXTRA_COLUMN}` must stay as `longtalk export` wrote it, or be empty")


def _time(row: dict[str, str]) -> str:
    return joined_time(row.get("date", ""), row.get("created_at", ""))


def _find_header(source: Source, session_column: str | None) -> _Header:
    for number, text in enumerate(islice(source.lines(), _HEADER_WITHIN), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([text], delimiter=delimiter), [])
            columns = find_columns(cells, session_column)
            if {"role", "content"} <= columns.keys():
                return _Header(number, delimiter, cells, {key: cells.index(name) for key, name in columns.items()})
    raise BadLine(
        1, f"this is not JSON, and none of its first {_HEADER_WITHIN} lines has the columns role and content. {FORMATS}"
    )


def _unused(header: _Header) -> dict[int, str]:
    return {at: cell for at, cell in enumerate(header.cells) if cell.strip() and at not in header.places.values()}


def _find_session_column(source: Source, header: _Header, spool: Spool) -> None:
    """Take a plain `id` whose values repeat, ask about any other column that may group the rows, or find none."""
    if not (unused := {name: at for at, name in _unused(header).items()}):
        return
    watched = UnusedColumns()
    for _, row in _rows(
        source, replace(header, places={f" {name}": at for name, at in unused.items()} | header.places)
    ):
        watched.add(row.get("role", ""), {name: row.get(f" {name}", "").strip() for name in unused})
    names = watched.grouping()
    if len(names) == 1 and names[0].strip().lower() in _PLAIN_IDS:
        header.places["session"] = unused[names[0]]
        spool.note(f"The column {quoted(names[0])} told the conversations apart. --session-column overrules that.")
    else:
        watched.refuse_if_grouping(header.line)


def _rows(source: Source, header: _Header) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that holds anything, with the line on which it begins."""
    # Where the header has a space after each delimiter, so have the rows.
    spaced = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    lines = islice(source.lines(), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, strict=True, skipinitialspace=spaced)
    width = max(place for place, cell in enumerate(header.cells) if cell.strip()) + 1
    line = header.line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[width:]):
                raise BadLine(
                    line, f"more cells than the header has. Put text that holds {header.delimiter!r} in quotes."
                )
            if any(cell.strip() for cell in cells) and cells != header.cells:
                cells = [unguarded(cell) for cell in cells] if EXTRA_COLUMN in header.places else cells
                yield line, {column: cells[place] for column, place in header.places.items() if place < len(cells)}
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise BadLine(line, f"a quote is not closed, or stands undoubled inside quoted text ({error})") from None
