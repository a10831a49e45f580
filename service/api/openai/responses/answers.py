"""A turn's answer as a Response, whole or as a stream of events."""

import time
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from service.api.json_response import Json
from service.api.openai.common import Report, ReportingPresenter, report_of, written_at
from service.api.openai.responses.items_out import (
    ItemOut,
    View,
    call_item,
    call_item_id,
    items_of,
    logprobs_view,
    output_part,
)
from service.api.openai.responses.requests import with_defaults
from service.api.openai.responses.store import response_id
from service.api.turn_response import sse
from service.conversation.replies import Chunk
from service.conversation.shapes import OpenShape
from service.turns.generation import DROPPED
from service.turns.requests import Answer, Opening

# An early stop is not here: the Agents SDK raises on an incomplete response.
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_EVENT_NAMES = {"content": "response.output_text", "refusal": "response.refusal"}


class ResponseOut(OpenShape):
    """It also repeats the request's parameters."""

    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: Literal["completed", "incomplete"]
    output: list[ItemOut]
    usage: dict[str, Any]
    longtalk: Report = Field(description="The session, and what the prompt kept, recalled and left out.")


def response_view(name: str, answer: Answer, echo: dict[str, Any]) -> View:
    reason, moment = _INCOMPLETE.get(answer["finish_reason"]), written_at(answer)
    output = items_of(answer["message"], answer["logprobs"])
    if reason:
        output[-1]["status"] = "incomplete"
    return _unfinished(name, answer["model"], moment, echo) | {
        "status": "incomplete" if reason or answer["finish_reason"] == DROPPED else "completed",
        "completed_at": moment,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": output,
        "usage": usage_of(answer["usage"]),
        "longtalk": report_of(answer, stored=echo.get("store", True)),
    }


def usage_of(usage: Mapping[str, Any]) -> View:
    return {
        "input_tokens": usage["prompt_tokens"],
        "input_tokens_details": usage["prompt_tokens_details"] | {"cache_write_tokens": 0},
        "output_tokens": usage["completion_tokens"],
        "output_tokens_details": usage["completion_tokens_details"],
        "total_tokens": usage["total_tokens"],
    }


def _unfinished(name: str, model: str, moment: int, echo: dict[str, Any]) -> View:
    head = {"id": name, "object": "response", "created_at": moment, "model": model, "status": "in_progress"}
    return head | {"error": None, "incomplete_details": None, "output": [], "usage": None} | with_defaults(echo)


class ResponsePresenter(ReportingPresenter):
    """Items and parts open as their first words arrive. All close once the turn is committed."""

    def __init__(self, nonce: str, echo: dict[str, Any]) -> None:
        self.stored = echo.get("store", True)
        self._nonce, self._echo = nonce, echo
        self._events: list[bytes] = []
        self._count = 0
        self._items: dict[str, int] = {}
        """The output index of each open item, by id."""
        self._parts: dict[str, View] = {}
        """Where the events of the message's `content` and `refusal` belong."""
        self._calls: dict[int, str] = {}
        """Item ids, by the provider's index."""

    def begin(self, opening: Opening) -> None:
        super().begin(opening)
        self._id = response_id(opening.session_id, opening.seq, self._nonce)
        self._message_id = f"msg_{opening.session_id.removeprefix('sess_')}_{opening.seq}"

    def plain(self, answer: Answer) -> Json:
        return self.reported(response_view(self._id, answer, self._echo), answer)

    def deltas(self, chunks: list[Chunk]) -> bytes:
        self._start()
        for chunk in chunks:
            delta = chunk.delta
            if text := delta.get("content"):
                place, logprobs = self._part("content"), logprobs_view(chunk.logprobs) if chunk.logprobs else ()
                self._emit("response.output_text.delta", **place, delta=text, logprobs=logprobs)
            if text := delta.get("refusal"):
                self._emit("response.refusal.delta", **self._part("refusal"), delta=text)
            for fragment in delta.get("tool_calls") or ():
                self._extend_call(fragment)
        return self._flush()

    def done(self, answer: Answer) -> bytes:
        self._start()
        response = response_view(self._id, answer, self._echo)
        for item in response["output"]:
            if item["type"] == "message":
                self._close_parts(item)
            else:
                self._close_arguments(item)
            self._emit("response.output_item.done", output_index=self._items[item["id"]], item=item)
        response["output"].sort(key=lambda item: self._items[item["id"]])
        self._emit(f"response.{response['status']}", response=response)
        return self._flush()

    def failed(self, body: dict[str, Any]) -> bytes:
        error = body["error"]
        self._emit("error", code=error["code"], message=error["message"], param=error["param"], error=error)
        failure = {"status": "failed", "error": {"code": "server_error", "message": error["message"]}}
        self._emit("response.failed", response=self._opened | failure)
        return self._flush()

    def _start(self) -> None:
        if not self._count:
            self._opened = _unfinished(self._id, self.opening.model, int(time.time()), self._echo)
            self._emit("response.created", response=self._opened)
            self._emit("response.in_progress", response=self._opened)

    def _open(self, item: View) -> None:
        index = self._items[item["id"]] = len(self._items)
        self._emit("response.output_item.added", output_index=index, item=item | {"status": "in_progress"})

    def _in_item(self, item_id: str) -> View:
        return {"item_id": item_id, "output_index": self._items[item_id]}

    def _part(self, field: str) -> View:
        if field not in self._parts:
            if not self._parts:
                self._open({"id": self._message_id, "type": "message", "role": "assistant", "content": []})
            self._parts[field] = self._in_item(self._message_id) | {"content_index": len(self._parts)}
            self._emit("response.content_part.added", **self._parts[field], part=output_part(field, ""))
        return self._parts[field]

    def _close_parts(self, item: View) -> None:
        for part in item["content"]:
            field = "refusal" if part["type"] == "refusal" else "content"
            place, said = self._part(field), {key: part[key] for key in ("text", "logprobs", "refusal") if key in part}
            self._emit(f"{_EVENT_NAMES[field]}.done", **place, **said)
            self._emit("response.content_part.done", **place, part=part)

    def _extend_call(self, fragment: dict[str, Any]) -> None:
        index, function = fragment.get("index", 0), fragment.get("function") or {}
        if index not in self._calls:
            self._calls[index] = call_item_id(self._message_id, len(self._calls))
            # A call that begins without its id or name is sent whole at the end.
            if fragment.get("id") and function.get("name"):
                self._open(call_item(self._calls[index], fragment) | {"arguments": ""})
        if self._calls[index] in self._items and (text := function.get("arguments")):
            self._emit("response.function_call_arguments.delta", **self._in_item(self._calls[index]), delta=text)

    def _close_arguments(self, item: View) -> None:
        if item["id"] not in self._items:
            self._open(item | {"arguments": ""})
            self._emit("response.function_call_arguments.delta", **self._in_item(item["id"]), delta=item["arguments"])
        said = {"name": item["name"], "arguments": item["arguments"]}
        self._emit("response.function_call_arguments.done", **self._in_item(item["id"]), **said)

    def _emit(self, kind: str, **fields: Any) -> None:
        self._events.append(sse(kind, {"type": kind, "sequence_number": self._count, **fields}))
        self._count += 1

    def _flush(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)
