"""`longtalk chat`: a chat in the terminal. Replies go to standard output, and the token meter to standard error."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import typer

from service.cli.client import Client, connect
from service.cli.meter import account, meter
from service.cli.terminal import inert, tell
from service.conversation.errors import LongtalkError, Unavailable
from service.conversation.messages import Message, text_of

_HELP = """\
/context   the last turn's budget, and which messages its prompt held
/prompt    the prompt as it stands for the next turn
/summary   the summary (needs the admin key)
/history   the last 20 messages
/new       start a new session
/quit      leave; so do Ctrl-D and Ctrl-C. During a reply, Ctrl-C stops it.
End a line with \\ to go on in the next. Begin with // to send a leading slash."""
_ENDINGS = {"length": "The reply reached its cap.", "low_confidence": "The reply was stopped early as unsure."}


class Chat:
    """One terminal chat: its session, its slash commands and the last turn's report."""

    def __init__(self, client: Client, session_id: str | None, choices: dict[str, Any], user: str | None) -> None:
        self._client = client
        self._choices = choices
        self._user = user
        self._interactive = sys.stdin.isatty()
        self._report: dict[str, Any] | None = None
        self._commands: dict[str, Callable[[], None]] = {
            "/context": self._show_context,
            "/prompt": self._show_prompt,
            "/summary": self._show_summary,
            "/history": lambda: self._show_history(20),
            "/new": self._begin,
            "/help": lambda: print(_HELP),
        }
        self._begin(session_id)

    def run(self) -> None:
        """Read and answer lines. In a script, the first failure ends the chat, since later lines may depend on it."""
        if self._interactive:
            with suppress(ImportError):
                import readline  # noqa: F401 (gives `input` line editing and history)
        while (said := self._read()) not in (None, "/quit", "/exit"):
            try:
                if said and said.startswith("/") and not said.startswith("//"):
                    self._commands.get(said, lambda: tell("There is no such command. /help lists them."))()
                elif said:
                    self._take_turn(said.removeprefix("/"))
            except (LongtalkError, KeyboardInterrupt) as error:
                if not self._interactive:
                    raise
                tell(error.message if isinstance(error, LongtalkError) else "Stopped.")
        _aside(f"Go on with: longtalk chat {self._id}")

    def _begin(self, session_id: str | None = None) -> None:
        if session_id is None:
            session = self._client.call("POST", "/v1/sessions", json=self._choices | {"user": self._user})
        else:
            session = self._client.call("GET", f"/v1/sessions/{quote(session_id, safe='') or '-'}")
        self._id, self._report = session["id"], None
        self._path = f"/v1/sessions/{self._id}"
        _aside(f"Session {self._id} with {self._choices.get('model', session['model'])}. /help lists the commands.")
        if session["last_seq"] and self._interactive:
            self._show_history(4)

    def _read(self) -> str | None:
        lines: list[str] = []
        try:
            while not lines or lines[-1].endswith("\\"):
                lines.append(input(("  ... " if lines else "\nyou> ") if self._interactive else ""))
        except EOFError:
            if not lines:
                return None
        except KeyboardInterrupt:
            if not self._interactive:
                raise
            return None
        finally:
            if self._interactive and not lines:
                print()
        # Erasing half a character leaves bytes that are no text.
        return "\n".join(line.removesuffix("\\") for line in lines).strip().encode(errors="replace").decode()

    def _take_turn(self, content: str) -> None:
        body = self._choices | {"content": content, "stream": True}
        event, data, has_text = b"", {}, False
        try:
            with self._client.stream("POST", f"{self._path}/turns", json=body) as response:
                for line in self._client.lines(response):
                    field, _, value = line.partition(b": ")
                    if field == b"event":
                        event = value
                    elif field == b"data":
                        data = self._client.parse(value)
                        if event == b"delta" and (text := data.get("content") or data.get("refusal")):
                            has_text = True
                            print(inert(text), end="", flush=True)
        finally:
            if has_text:
                print(flush=True)
        if event == b"error":
            raise LongtalkError(f"{data['error']['message']} This turn was not stored.")
        if event != b"done":
            raise Unavailable("The reply ended before it was finished.")
        self._report = data["context"]
        _aside(meter(data))
        if ending := _ENDINGS.get(data["finish_reason"]):
            _aside(ending)

    def _preview(self) -> Any:
        return self._client.call("POST", f"{self._path}/context", json=self._choices)

    def _show_context(self) -> None:
        print(account(self._report or self._preview()["context"]))

    def _show_prompt(self) -> None:
        _show(self._preview()["messages"])

    def _show_history(self, limit: int) -> None:
        _show(
            self._client.call("GET", f"{self._path}/messages", params={"order": "desc", "limit": limit})["data"][::-1]
        )

    def _show_summary(self) -> None:
        with connect(admin=True, service_only=True) as admin:
            summary = admin.call("GET", f"/admin/sessions/{self._id}/summary")
        if summary["text"] is None:
            print("There is no summary yet.")
        else:
            _aside(f"Version {summary['version']}: messages 1-{summary['through_seq']} in {summary['tokens']} tokens")
            print(inert(summary["text"]))
        if summary["pending"]:
            _aside("The worker is not done with this session; ask again shortly.")


def _show(messages: list[Message]) -> None:
    for message in messages:
        label = f"{message['seq']} {message['role']}>" if "seq" in message else f"{message['role']}>"
        text = text_of(message) or ("(calls a tool)" if message.get("tool_calls") else "")
        typer.echo(f"{typer.style(label, bold=True)} {inert(text)}")


def _aside(text: str) -> None:
    typer.secho(inert(text), dim=True, err=True)
