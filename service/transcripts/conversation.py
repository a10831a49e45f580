"""One conversation of a file, on its way into the spool: what all formats have in common."""

from typing import Any

from service.conversation.options import Options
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

    def add(self, line: int, message: Fields) -> None:
        role = message.get("role")
        known = _ROLES.get(role.strip().lower()) if isinstance(role, str) else None
        if known is None:
            cause = f"{quoted(role)} is no role" if role else "a message needs a role"
            raise BadLine(line, f"{cause}. Use user, assistant, system or tool.")
        message = message | {"role": known, "created_at": self._dates.read(message.get("created_at"), line)}
        self._count += 1
        # A message with a `seq` was one in Longtalk, and stays one.
        is_prompt = (
            known in ("system", "developer") and isinstance(message.get("content"), str) and "seq" not in message
        )
        if self._count == 1 and is_prompt:
            self._opening = message["content"]
            for key in message.keys() - _PLAIN:
                self.spool.note(f"Left out: the field {quoted(key)} of a system prompt")
        else:
            self.spool.add(self._number, line, message)

    def close(self) -> None:
        is_export = "last_seq" in self.given
        head = dict(self.given) if is_export else self._foreign_head()
        head["created_at"] = self._dates.read(head.get("created_at"), self.line)
        if self._opening:
            # As the session's system prompt it is in every prompt; as a message it would slide out.
            prompts = (head.get("system"), self._opening)
            head["system"] = "\n\n".join(dict.fromkeys(str(each) for each in prompts if each))
        self.spool.describe(self._number, self.line, head)

    def _foreign_head(self) -> Fields:
        """Another product's `model` is only a label: this service may not serve it."""
        head: Fields = {}
        labels: Fields = {}
        for key, value in self.given.items():
            if value in (None, "", [], {}):
                continue
            if key in _LABELS:
                labels[_LABELS[key]] = value
            elif _is_setting(key, value):
                head[key] = str(value) if key == "user" and type(value) is int else value
            else:
                self.spool.note(f"Left out: the field {quoted(key)} of a conversation")
        return head | {"metadata": labels | head.get("metadata", {})}


def _is_setting(key: str, value: Any) -> bool:
    if key in ("metadata", "summary", *Options.model_fields):
        return isinstance(value, dict)
    return key in SessionRecord.model_fields
