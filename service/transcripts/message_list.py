"""A JSON list of messages, as OpenAI's API, ShareGPT or an application's own log writes them."""

from service.transcripts.columns import UnusedColumns, find_columns, is_id
from service.transcripts.conversation import Conversation
from service.transcripts.dates import joined_time
from service.transcripts.options import ReadOptions
from service.transcripts.records import BadLine, Fields
from service.transcripts.sharegpt import ShareGpt
from service.transcripts.source import quoted
from service.transcripts.spool import Spool

_READ_BY_NAME: tuple[str, ...] = ("session", "user", "date", "created_at")
_KEPT = {"role", "content", "name", "tool_calls", "tool_call_id", "function_call", "refusal", "audio", "annotations"}
_KEPT |= {"reasoning_content", "reasoning_details", "extra_content", "created_at", "pinned"}
"""Any other field would be sent to the provider, which may refuse it or bill for it."""


class MessageList:
    """One conversation, or several if the messages name theirs. The first begins with its first message."""

    def __init__(self, spool: Spool, options: ReadOptions) -> None:
        self.count = 0
        self._spool = spool
        self._options = options
        self._sharegpt = ShareGpt(spool)
        self._conversations: dict[str, Conversation] = {}
        self._name = ""
        self._unused = UnusedColumns()

    def add(self, line: int, given: Fields) -> None:
        self.count += 1
        # A message of Longtalk's own export comes back with every field.
        is_export = type(given.get("seq")) is int and "created_at" in given
        columns = {} if is_export else find_columns(given, self._options.session_column)
        named = {key: given[columns[key]] for key in _READ_BY_NAME if key in columns}
        try:
            conversation = self._conversation_of(line, named)
            if not is_export:
                given = {key: value for key, value in given.items() if key not in map(columns.get, named)}
                given["created_at"] = joined_time(*(str(named.get(key) or "") for key in ("date", "created_at")))
            for message in self._sharegpt.messages(line, given) if "role" not in given and "from" in given else [given]:
                conversation.add(line, message if is_export else self._without_app_fields(message))
        except BadLine as error:
            raise BadLine(line, f"message {self.count}: {error.cause}") from None

    def close(self, given: Fields, line: int | None = None, *, even_if_empty: bool = False) -> None:
        if even_if_empty:
            self._conversation_of(line or 1, {})
        if list(self._conversations) == [""] and not given and self._options.session_column is None:
            self._unused.refuse_if_grouping(self._conversations[""].line)
        for conversation in self._conversations.values():
            conversation.given |= given if len(self._conversations) == 1 else given | conversation.given
            conversation.line = line or conversation.line
            conversation.close()

    def discard(self) -> None:
        for conversation in self._conversations.values():
            conversation.discard()

    def _conversation_of(self, line: int, named: Fields) -> Conversation:
        if isinstance(name := named.get("session"), str | int) and name != "":
            self._name = str(name)
        if (conversation := self._conversations.get(self._name)) is None:
            conversation = self._conversations[self._name] = Conversation(self._spool, self._options.dates, line)
            conversation.given = {"id": self._name}
        if isinstance(user := named.get("user"), str | int):
            conversation.set_user(line, str(user))
        return conversation

    def _without_app_fields(self, message: Fields) -> Fields:
        kept = _KEPT | ({"status"} if message.get("status") in ("complete", "incomplete") else set())
        kept |= {"metadata"} if isinstance(message.get("metadata"), dict) else set()
        others = {key: value for key, value in message.items() if key not in kept}
        for key in others:
            self._spool.leave_out(f"the field {quoted(key)} of a message")
        self._unused.add(str(message.get("role")), {key: str(value) for key, value in others.items() if is_id(key)})
        return {key: value for key, value in message.items() if key in kept}
