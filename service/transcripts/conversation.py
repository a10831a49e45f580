"""One conversation of a file, on its way into the spool: what all formats have in common."""

import re
from datetime import datetime
from typing import Any

from service.conversation.options import Options
from service.transcripts.columns import find_columns, plain_name
from service.transcripts.dates import Dates
from service.transcripts.records import BadLine, Fields, SessionRecord
from service.transcripts.source import quoted
from service.transcripts.spool import Spool

_ROLES = {
    name: role
    for role, names in {
        "system": ("系统",),
        "developer": (),
        "user": ("human", "customer", "用户", "客户", "顾客"),
        "assistant": ("gpt", "chatgpt", "bard", "bing", "model", "ai", "bot", "agent", "助手", "客服", "机器人"),
        "tool": (),
        "function": (),
    }.items()
    for name in (role, *names)
}
_LABELS = {"id": "source_id", "conversation_id": "source_id", "title": "title", "model": "source_model"}
_MAX_TITLE_CHARACTERS = 256
_PLAIN = {"role", "content", "created_at"}


class Conversation:
    def __init__(self, spool: Spool, dates: Dates, line: int) -> None:
        self.spool = spool
        self.line = line
        self.given: Fields = {}
        """The conversation's own fields, as the file has them."""
        self._dates = dates
        self._number = spool.new_session()
        self._opening = ""
        self._count = 0
        self._began: datetime | None = None

    def add(self, line: int, message: Fields) -> None:
        role = message.get("role")
        known = _ROLES.get(plain_name(role)) if isinstance(role, str) else None
        if known is None:
            cause = f"{quoted(role)} is no role" if role else "a message needs a role"
            raise BadLine(line, f"{cause}. Use user, assistant, system or tool.")
        message = message | {"role": known, "created_at": self._dates.read(message.get("created_at"), line)}
        self._count += 1
        self._began = self._began or message["created_at"]
        # A message with a `seq` was one in Longtalk, and stays one.
        is_prompt = (
            known in ("system", "developer") and isinstance(message.get("content"), str) and "seq" not in message
        )
        if self._count == 1 and is_prompt:
            self._opening = message["content"]
            for key in message.keys() - _PLAIN:
                self.spool.leave_out(f"the field {quoted(key)} of a system prompt")
        else:
            self.spool.add(self._number, line, message)

    def set_user(self, line: int, user: str) -> None:
        if user and self.given.setdefault("user", user) != user:
            raise BadLine(line, "one session has two users. Give --session-column NAME to part them, or none.")

    def discard(self) -> None:
        self.spool.discard(self._number)

    def close(self) -> None:
        is_export = "last_seq" in self.given
        head = dict(self.given) if is_export else self._foreign_head()
        head["created_at"] = self._dates.read(head.get("created_at"), self.line) or self._began
        if self._opening:
            # As the session's system prompt it is in every prompt; as a message it would slide out.
            prompts = (head.get("system"), self._opening)
            head["system"] = "\n\n".join(dict.fromkeys(str(each) for each in prompts if each))
        self.spool.describe(self._number, self.line, head)

    def _foreign_head(self) -> Fields:
        """The session's record. Another product's `model` is only a label: this service may not serve it."""
        columns = find_columns(self.given)
        usual_names = {columns[name]: name for name in ("created_at", "user") if name in columns}
        head: Fields = {}
        labels: Fields = {}
        for name, value in self.given.items():
            key = usual_names.get(name, name)
            if value in (None, "", [], {}):
                continue
            if key in _LABELS:
                labels[_LABELS[key]] = value
            elif _is_setting(key, value):
                head[key] = str(value) if key == "user" and type(value) is int else value
            else:
                self.spool.leave_out(f"the field {quoted(key)} of a conversation")
        if title := " ".join(re.findall(r"[^\x00-\x20]+", str(labels.get("title", "")))):
            head["title"] = title[:_MAX_TITLE_CHARACTERS]
        return head | {"metadata": labels | head.get("metadata", {})}


def _is_setting(key: str, value: Any) -> bool:
    if key in ("user", "created_at"):
        return isinstance(value, str | int | float)
    if key in ("metadata", "summary", *Options.model_fields):
        return isinstance(value, dict)
    return key in SessionRecord.model_fields and key != "profile"
