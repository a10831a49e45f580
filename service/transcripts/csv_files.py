"""CSV as spreadsheets save it: one message a row, under a header that need not be the first row."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import orjson

from service.conversation.jsontext import loads
from service.transcripts.cells import EXTRA_COLUMN, unguarded
from service.transcripts.conversation import Conversation
from service.transcripts.dates import Dates
from service.transcripts.records import BadLine, Fields
from service.transcripts.source import LONGEST_VALUE, Source, quoted
from service.transcripts.spool import Spool

_COLUMNS = {
    "session": "session sessionid conversation conversationid chat chatid thread threadid 会话 会话id 会话编号 对话id",
    "role": "role from speaker sender author 角色 发送者 发送方",
    "content": "content text message value body 内容 消息 消息内容",
    "created_at": "createdat timestamp datetime created sentat time 时间 发送时间 创建时间",
    "date": "date 日期",
    "name": "name 姓名",
    "user": "user userid 用户 用户id",
    "tool_call_id": "toolcallid",
    EXTRA_COLUMN: EXTRA_COLUMN,
}
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50


@dataclass(frozen=True, slots=True)
class _Header:
    line: int
    delimiter: str
    cells: list[str]
    places: dict[str, int]


def read_table(source: Source, spool: Spool, dates: Dates) -> None:
    csv.field_size_limit(LONGEST_VALUE)
    header = _find_header(source)
    for place, cell in enumerate(header.cells):
        if cell.strip() and place not in header.places.values():
            spool.note(f"Left out: the column {quoted(cell)}")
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
    if (user := row.get("user", "").strip()) and conversation.given.setdefault("user", user) != user:
        raise BadLine(line, "one session has two users. Name each row's session in a `session` column.")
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
    day, time = row.get("date", "").strip(), row.get("created_at", "").strip()
    return f"{day} {time}".strip() if not time or re.match(r"\D*\d{1,2}:", time) else time


def _find_header(source: Source) -> _Header:
    for number, text in enumerate(islice(source.lines(), _HEADER_WITHIN), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([text], delimiter=delimiter), [])
            names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
            places = {
                column: names.index(name)
                for column, known in _COLUMNS.items()
                for name in reversed(known.split())
                if name in names
            }
            if {"role", "content"} <= places.keys():
                return _Header(number, delimiter, cells, places)
    raise BadLine(1, f"this is not JSON, and none of its first {_HEADER_WITHIN} lines has the columns role and content")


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
