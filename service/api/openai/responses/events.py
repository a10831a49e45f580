"""The events that stream a response's output items. No I/O.

One item is open at a time, and is closed before the next opens, since clients rebuild the output from that order.
No call is closed before the turn is committed, since a client runs it at that event. So the first call streams as it
is written, and whatever follows it is sent whole at the end.
"""

from typing import Any

from service.api.openai.responses.items_out import (
    View,
    call_item,
    item_id,
    items_of,
    logprobs_view,
    output_part,
    part_text,
)
from service.api.openai.responses.reasoning import reasoning_item, reasoning_state, reasoning_text, summary_part
from service.api.openai.responses.tools import Toolbox
from service.api.turn_response import sse
from service.conversation.replies import Chunk

_PART_EVENTS = {"content": "response.output_text", "refusal": "response.refusal"}
_CALL_EVENTS = {
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
}


class Events:
    """A response's numbered events, collected until they are sent."""

    def __init__(self) -> None:
        self.count = 0
        self._unsent: list[bytes] = []

    def add(self, kind: str, **fields: Any) -> None:
        self._unsent.append(sse(kind, {"type": kind, "sequence_number": self.count, **fields}))
        self.count += 1

    def take(self) -> bytes:
        events, self._unsent = self._unsent, []
        return b"".join(events)


class OutputStream:
    """Turns a reply's chunks into the events of its items."""

    def __init__(self, events: Events, message_id: str, toolbox: Toolbox) -> None:
        self._events, self._message_id, self._toolbox = events, message_id, toolbox
        self._closed: list[View] = []
        self._open: View | None = None
        self._place: View = {}
        """Where the events of the open item belong, or of its open part."""
        self._field: str | None = None
        """Which of `content` and `refusal` the open part is."""
        self._text: list[str] = []
        self._logprobs: list[dict[str, Any]] = []
        self._call_index: int | None = None
        self._calling = False
        self._state: dict[str, Any] = {}
        """The reasoning that an item has carried, or that the open one will."""
        self._sent = {"reasoning": 0, "content": 0, "refusal": 0}
        """Characters of each that were streamed."""

    def add(self, chunk: Chunk) -> None:
        delta = chunk.delta
        if not self._closed and not self._is_open("message") and not self._calling:
            self._think(delta)
        for field in _PART_EVENTS:
            if (text := delta.get(field)) and not self._calling:
                self._say(field, text, chunk.logprobs)
        for fragment in delta.get("tool_calls") or ():
            self._extend_call(fragment)

    def finish(self, reply: View, *, cut: bool) -> list[View]:
        """Close the open item and send what is left of `reply`. Gives the output, as it was streamed."""
        items = items_of(reply)
        calls = [item for item in items if "call_id" in item]
        if self._open and self._is_open("function_call"):
            whole = next((call for call in calls if call["call_id"] == self._open["call_id"]), None)
            calls = [call for call in calls if call is not whole]
            unfinished = {"arguments": "".join(self._text), "status": "incomplete"}
            self._close_call(whole or self._open | unfinished, cut=cut and not calls)
        for message in (item for item in items if item["type"] == "message"):
            for field, text in map(part_text, message["content"]):
                if text[self._sent[field] :] or not (text or self._is_open("message") or self._calling):
                    self._say(field, text[self._sent[field] :], None)
            if self._open and self._is_open("message") and "phase" in message:
                self._open["phase"] = message["phase"]
        self._close(cut=cut and not calls)
        if (state := reasoning_state(reply)) and state != self._state:
            # It came too late for the first item. This one has all of it, and replaces the first when sent back.
            self._begin_reasoning(reasoning_text(reply)[self._sent["reasoning"] :])
            self._state = state
            self._close()
        for call in calls:
            empty = {_CALL_EVENTS[call["type"]][1]: ""} if call["type"] in _CALL_EVENTS else {}
            self._begin(call | empty | {"status": "in_progress"})
            self._close_call(call, cut=cut and call is calls[-1])
        return self._closed

    def _think(self, delta: dict[str, Any]) -> None:
        text, state = reasoning_text(delta), reasoning_state(_with_named_calls(delta))
        if not state:
            return
        if self._open:
            self._extend_reasoning(text)
        else:
            self._begin_reasoning(text)
        for name, value in state.items():
            if isinstance(value, list):
                self._state.setdefault(name, []).extend(value)
            else:
                # Text is joined when the item closes.
                self._state[name] = value

    def _begin_reasoning(self, text: str) -> None:
        self._begin({"id": self._new_id("rs", "reasoning"), "type": "reasoning", "summary": []})
        self._extend_reasoning(text)

    def _extend_reasoning(self, text: str) -> None:
        if not text:
            return
        if not self._text:
            self._events.add(
                "response.reasoning_summary_part.added", **self._place, summary_index=0, part=summary_part("")
            )
        self._text.append(text)
        self._sent["reasoning"] += len(text)
        self._events.add("response.reasoning_summary_text.delta", **self._place, summary_index=0, delta=text)

    def _say(self, field: str, text: str, logprobs: list[dict[str, Any]] | None) -> None:
        if self._field != field:
            if not self._is_open("message"):
                head = {"id": self._new_id("msg", "message"), "type": "message", "role": "assistant"}
                self._begin(head | {"content": [], "status": "in_progress"})
            self._close_part()
            self._field, self._place["content_index"] = field, len((self._open or {})["content"])
            self._events.add("response.content_part.added", **self._place, part=output_part(field, ""))
        self._text.append(text)
        self._sent[field] += len(text)
        if field == "refusal":
            self._events.add("response.refusal.delta", **self._place, delta=text)
        elif text:
            self._logprobs += logprobs or ()
            shown = logprobs_view(logprobs) if logprobs else ()
            self._events.add("response.output_text.delta", **self._place, delta=text, logprobs=shown)

    def _extend_call(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        if not self._calling:
            self._calling = True
            if fragment.get("id") and function.get("name"):
                declared = self._toolbox.declared.get(function["name"])
                item = call_item(item_id("fc", self._message_id, 0), fragment["id"], function["name"], "", declared)
                # Another kind's input is only known once its JSON is whole.
                if item["type"] == "function_call":
                    self._begin(item | {"status": "in_progress"})
                    self._call_index = fragment.get("index", 0)
        if self._call_index == fragment.get("index", 0) and (text := function.get("arguments")):
            self._text.append(text)
            self._events.add("response.function_call_arguments.delta", **self._place, delta=text)

    def _begin(self, item: View) -> None:
        self._close()
        self._open, self._place = item, {"item_id": item["id"], "output_index": len(self._closed)}
        self._events.add("response.output_item.added", output_index=len(self._closed), item=item)

    def _close(self, *, cut: bool = False) -> None:
        """The open message or reasoning, if any."""
        if not (item := self._open):
            return
        if item["type"] == "message":
            self._close_part()
            self._done(item | {"status": "incomplete" if cut else "completed"})
            return
        if text := "".join(self._text):
            self._events.add("response.reasoning_summary_text.done", **self._place, summary_index=0, text=text)
            self._events.add(
                "response.reasoning_summary_part.done", **self._place, summary_index=0, part=summary_part(text)
            )
        if not self._closed:
            self._state = {
                name: text or value if isinstance(value, str) else value for name, value in self._state.items()
            }
        self._done(reasoning_item(item["id"], self._state, text))

    def _close_part(self) -> None:
        if self._field and self._open:
            part = output_part(self._field, "".join(self._text), self._logprobs)
            said = {key: part[key] for key in ("text", "logprobs", "refusal") if key in part}
            self._events.add(f"{_PART_EVENTS[self._field]}.done", **self._place, **said)
            self._events.add("response.content_part.done", **self._place, part=part)
            self._open["content"].append(part)
            self._field, self._text, self._logprobs = None, [], []

    def _close_call(self, item: View, *, cut: bool) -> None:
        if item["type"] in _CALL_EVENTS:
            event, field = _CALL_EVENTS[item["type"]]
            sent = "".join(self._text)
            if item[field] != sent and item[field].startswith(sent):
                self._events.add(f"{event}.delta", **self._place, delta=item[field][len(sent) :])
            self._events.add(f"{event}.done", **self._place, name=item["name"], **{field: item[field]})
        self._done(item | {"status": "incomplete"} if cut else item)

    def _done(self, item: View) -> None:
        self._events.add("response.output_item.done", output_index=len(self._closed), item=item)
        self._closed.append(item)
        self._open, self._text = None, []

    def _is_open(self, kind: str) -> bool:
        return bool(self._open and self._open["type"] == kind)

    def _new_id(self, prefix: str, kind: str) -> str:
        return item_id(prefix, self._message_id, sum(item["type"] == kind for item in self._closed) or None)


def _with_named_calls(delta: dict[str, Any]) -> dict[str, Any]:
    """A call's fragment has its id only at its start."""
    calls = delta.get("tool_calls")
    return delta | {"tool_calls": [call for call in calls if call.get("id")]} if calls else delta
