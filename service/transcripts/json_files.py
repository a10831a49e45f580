"""JSON and JSON Lines: finds the conversations in a file, in whatever lists and objects they stand."""

from collections.abc import Iterator

from service.transcripts.apps.chatgpt import CHATGPT
from service.transcripts.apps.claude import CLAUDE
from service.transcripts.apps.librechat import LIBRECHAT
from service.transcripts.apps.open_webui import OPEN_WEBUI
from service.transcripts.apps.tree import App, Tree
from service.transcripts.conversation import Conversation
from service.transcripts.json_cursor import JsonCursor
from service.transcripts.message_list import MessageList
from service.transcripts.options import ReadOptions
from service.transcripts.records import BadLine, Fields
from service.transcripts.source import FORMATS, Source, quoted
from service.transcripts.spool import Spool

_MESSAGE_LISTS = ("messages", "conversations", "conversation", "items", "data")
_TREES = {("mapping", "{"): CHATGPT, ("chat_messages", "["): CLAUDE, ("messagesTree", "["): LIBRECHAT}
_TREES |= {("messages", "{"): OPEN_WEBUI}
_WRAPPERS = ("chat", "history")
"""Open WebUI's. Their fields count as the conversation's own."""
_APP_FIELDS = {"mapping", "current_node", "create_time", "chat_messages", "conversationId", "currentId"}
"""An object with one of these is an entry of an app's export, even if its messages are missing."""
_MAX_FIELDS = 1000
_MAX_DEPTH = 4


def read_json(source: Source, spool: Spool, options: ReadOptions, *, one_a_line: bool) -> None:
    cursor = JsonCursor(source)
    reader = _Reader(cursor, spool, options)
    loose = MessageList(spool, options)
    while cursor.peek():
        line = cursor.line
        try:
            reader.entry(loose, 0)
        except BadLine as error:
            # A line that is cut short shows only as a fault in the next.
            if one_a_line and error.line > line:
                raise BadLine(line, f"not valid JSON Lines: the line ends before its JSON ({error.message})") from None
            raise
        one_a_line = one_a_line or cursor.line == line
    loose.close({})


class _Object:
    """What has been read of one JSON object."""

    def __init__(self, messages: MessageList) -> None:
        self.fields: Fields = {}
        self.messages = messages
        self.has_list = False
        self.tree: Tree | None = None

    def tree_of(self, app: App) -> Tree:
        self.tree = self.tree or Tree(app)
        return self.tree


class _Reader:
    def __init__(self, cursor: JsonCursor, spool: Spool, options: ReadOptions) -> None:
        self._cursor = cursor
        self._spool = spool
        self._options = options
        self._is_app_export = False

    def entry(self, siblings: MessageList, depth: int, outer: _Object | None = None) -> None:
        """Read one value. A message joins its siblings; a list of them, or an object with one, is a conversation."""
        opening, line, sessions_before = self._cursor.peek(), self._cursor.line, self._spool.sessions
        if opening not in ("[", "{") or depth > _MAX_DEPTH:
            if self._cursor.value() is None and self._is_app_export:
                return
            raise BadLine(line, f"expecting a message or a conversation, as a JSON object. {FORMATS}")
        this = _Object(MessageList(self._spool, self._options))
        if opening == "[":
            self._list(this, depth)
        else:
            self._fields(this, depth)
        if outer and not this.messages.count and (app := _app_of(this.fields)):
            outer.tree_of(app).add(line, this.fields)
        elif this.tree:
            this.messages.discard()  # Open WebUI repeats the branch on screen as a plain list.
            self._write_tree(this.tree, this.fields, line)
        elif this.fields.keys() & {"role", "from"} and not this.messages.count:
            siblings.add(line, this.fields)
        elif this.messages.count or self._spool.sessions > sessions_before or opening == "[":
            this.messages.close(this.fields, line)
        elif self._is_app_export or this.fields.keys() & _APP_FIELDS:
            self._skip(BadLine(line, "it has no messages"), this.fields)
        elif this.has_list:
            this.messages.close(this.fields, line, even_if_empty=True)
        else:
            names = ", ".join(map(quoted, list(this.fields)[:5])) or "no field"
            raise BadLine(line, f"this is neither a message nor a conversation: it has {names}. {FORMATS}")

    def _list(self, this: _Object, depth: int) -> None:
        for line in self._cursor.items():
            if this.tree:
                self._add_nodes(this.tree)
            elif not this.messages.count:
                self.entry(this.messages, depth + 1, this)
            elif isinstance(message := self._cursor.value(), dict):
                this.messages.add(line, message)
            else:
                raise BadLine(line, "a message must be a JSON object")

    def _fields(self, this: _Object, depth: int) -> None:
        cursor = self._cursor
        for key in cursor.keys():  # noqa: SIM118 (not a dict)
            opening = "" if "role" in this.fields else cursor.peek()
            if app := _TREES.get((key, opening)):
                self._read_tree(this.tree_of(app), opening)
            elif key in _MESSAGE_LISTS and opening == "[" and not this.has_list and not this.tree:
                this.has_list = True
                self._list(this, depth)
            elif key in _WRAPPERS and opening == "{" and depth <= _MAX_DEPTH:
                self._fields(this, depth + 1)
            elif len(this.fields) < _MAX_FIELDS:
                value = cursor.value()
                this.fields[key] = this.fields.get(key) or value
            else:
                raise BadLine(cursor.line, f"an object has more than {_MAX_FIELDS} fields")

    def _read_tree(self, tree: Tree, opening: str) -> None:
        if opening == "{":
            for key in self._cursor.keys():  # noqa: SIM118 (not a dict)
                tree.add(self._cursor.line, self._cursor.value(), key)
        else:
            for _ in self._cursor.items():
                self._add_nodes(tree)

    def _add_nodes(self, tree: Tree) -> None:
        """Read a message and its nested `children`, by a stack: LibreChat nests as deep as the conversation is long."""
        stack = [self._nested(tree)]
        while stack:
            if next(stack[-1], None) is None:
                stack.pop()
            else:
                stack.append(self._nested(tree))

    def _nested(self, tree: Tree) -> Iterator[int]:
        """Read one message, pausing before each of its children."""
        cursor, line = self._cursor, self._cursor.line
        if tree.app is not LIBRECHAT or cursor.peek() != "{":
            tree.add(line, cursor.value())
            return
        fields = {}
        for key in cursor.keys():  # noqa: SIM118 (not a dict)
            if key == "children" and cursor.peek() == "[":
                yield from cursor.items()
            else:
                fields[key] = cursor.value()
        tree.add(line, fields)

    def _write_tree(self, tree: Tree, fields: Fields, line: int) -> None:
        """One damaged conversation does not cost the user a whole export, which they cannot mend by hand."""
        self._is_app_export = True
        conversation = Conversation(self._spool, self._options.dates, line)
        try:
            tree.write(conversation, fields)
        except BadLine as error:
            conversation.discard()
            self._skip(error, fields)

    def _skip(self, error: BadLine, fields: Fields) -> None:
        title = fields.get("title") or fields.get("name")
        self._spool.skipped.append(f"line {error.line}: {quoted(title) if title else 'a conversation'}: {error.cause}")


def _app_of(message: Fields) -> App | None:
    """The app whose message this is, where it stands in a plain `messages` list."""
    return OPEN_WEBUI if "childrenIds" in message else LIBRECHAT if "isCreatedByUser" in message else None
