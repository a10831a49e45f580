"""What a table's columns, or a message's fields, are called; and whether one of the rest tells conversations apart."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from service.transcripts.cells import EXTRA_COLUMN
from service.transcripts.options import ONE_CONVERSATION
from service.transcripts.records import BadLine
from service.transcripts.source import quoted

_CONVERSATION_WORDS = "session conversation conv convo chat thread dialog dialogue ticket 会话 对话 聊天 工单"
_ID_ENDINGS = ("id", "uuid", "key", "no", "number", "编号", "序号", "号")
_NAMES = {
    "session": " ".join(word + end for end in (*_ID_ENDINGS, "") for word in _CONVERSATION_WORDS.split()),
    "role": "role from speaker sender author 角色 发送者 发送方 说话人",
    "content": "content text message value body utterance 内容 消息 消息内容",
    "created_at": "createdat timestamp datetime created createtime creationtime sentat senddate ts time "
    "时间 时间戳 发送时间 创建时间 消息时间",
    "date": "date 日期",
    "name": "name 姓名",
    "user": "user userid 用户 用户id 用户编号",
    "tool_call_id": "toolcallid",
    EXTRA_COLUMN: EXTRA_COLUMN,
}
_MEANINGS = {name: (meaning, rank) for meaning, names in _NAMES.items() for rank, name in enumerate(names.split())}

_REPEATING_SHARE = 0.25
"""A column may group rows if so many repeat an earlier value. With two rows to a conversation, half do."""
_REMEMBERED = 10_000
"""Values of one column, which bounds the memory."""


def find_columns(names: Iterable[str], session_column: str | None = None) -> dict[str, str]:
    """For each meaning, such as `created_at`, the best of the names that have it."""
    return dict(_find_columns(tuple(names), session_column))


@lru_cache(maxsize=256)
def _find_columns(names: tuple[str, ...], session_column: str | None) -> dict[str, str]:
    known = sorted(
        ((_MEANINGS[plain_name(name)], name) for name in names if plain_name(name) in _MEANINGS), reverse=True
    )
    found = {meaning: name for (meaning, _), name in known}
    if session_column:
        found.pop("session", None)
        if session_column == ONE_CONVERSATION:
            found.pop("user", None)  # Several people may speak in it.
        if chosen := next((name for name in names if plain_name(name) == plain_name(session_column)), None):
            found["session"] = chosen
    return found


def is_id(name: str) -> bool:
    return plain_name(name).endswith(_ID_ENDINGS)


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).lower()


@dataclass(slots=True)
class _Values:
    last: str = ""
    rows: int = 0
    repeats: int = 0
    seen: set[str] = field(default_factory=set)
    by_role: dict[str, str] = field(default_factory=dict)
    varies: bool = False
    """Whether rows of one role differ. A column that only restates the role groups nothing."""


class UnusedColumns:
    """Watches the columns that would be left out of rows which name no conversation."""

    def __init__(self) -> None:
        self._columns: defaultdict[str, _Values] = defaultdict(_Values)
        self._rows = 0

    def add(self, role: str, cells: Mapping[str, str]) -> None:
        for name, cell in cells.items():
            values = self._columns[name]
            # A merged cell is saved on its first row alone.
            if value := cell or (values.last if values.rows == self._rows else ""):
                values.last, values.rows = value, values.rows + 1
                values.repeats += value in values.seen
                values.varies |= values.by_role.setdefault(role, value) != value
                if len(values.seen) >= _REMEMBERED:
                    values.seen.clear()
                values.seen.add(value)
        self._rows += 1

    def grouping(self) -> list[str]:
        """Those that may tell conversations apart: their values differ, and repeat."""
        return [
            name
            for name, values in self._columns.items()
            if values.varies and values.rows > self._rows / 2 and values.repeats >= _REPEATING_SHARE * values.rows
        ]

    def refuse_if_grouping(self, line: int) -> None:
        if names := self.grouping():
            raise BadLine(
                line,
                f"which column tells conversations apart? It may be {' or '.join(map(quoted, names[:5]))}. Name it "
                f"with --session-column, or give --session-column {ONE_CONVERSATION} if this is one conversation.",
            )
