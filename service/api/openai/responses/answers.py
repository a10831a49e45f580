"""A turn's answer as a Response, whole or as a stream of events."""

import time
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from service.api.json_response import Json
from service.api.openai.common import Report, ReportingPresenter, report_of, written_at
from service.api.openai.responses.events import Events, OutputStream
from service.api.openai.responses.items_out import ItemOut, View, items_of
from service.api.openai.responses.requests import with_defaults
from service.api.openai.responses.store import response_id
from service.api.openai.responses.tools import Toolbox
from service.conversation.replies import Chunk
from service.conversation.shapes import OpenShape
from service.turns.generation import CANCELLED, DROPPED
from service.turns.requests import Answer, Opening

# An early stop is not here: the Agents SDK raises on an incomplete response.
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_CUT_SHORT = {DROPPED: "incomplete", CANCELLED: "cancelled"}


class ResponseReport(Report):
    ignored: list[str] = Field(description="The request's fields and tools that had no effect.")


class ResponseOut(OpenShape):
    """A response. It also repeats the request's parameters."""

    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: Literal["completed", "incomplete", "in_progress", "cancelled", "failed"]
    output: list[ItemOut]
    usage: dict[str, Any] | None
    longtalk: ResponseReport | None = Field(
        None, description="The session, and what the prompt kept, recalled and left out. Absent until it is stored."
    )


def response_view(name: str, answer: Answer, echo: dict[str, Any]) -> View:
    reason, moment = _INCOMPLETE.get(answer["finish_reason"]), written_at(answer)
    output = items_of(answer["message"], answer["logprobs"])
    if reason and "status" in output[-1]:
        output[-1]["status"] = "incomplete"
    return unfinished(name, answer["model"], moment, echo) | {
        "status": "incomplete" if reason else _CUT_SHORT.get(answer["finish_reason"], "completed"),
        "completed_at": moment,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": output,
        "usage": usage_of(answer["usage"]),
        "longtalk": report_of(answer, stored=echo.get("store", True)) | {"ignored": echo.get("ignored", [])},
    }


def last_event_name(response: View) -> str:
    """OpenAI has no event for a response that was cancelled."""
    return "response.incomplete" if response["status"] == "cancelled" else f"response.{response['status']}"


def usage_of(usage: Mapping[str, Any]) -> View:
    return {
        "input_tokens": usage["prompt_tokens"],
        "input_tokens_details": {"cache_write_tokens": 0} | usage["prompt_tokens_details"],
        "output_tokens": usage["completion_tokens"],
        "output_tokens_details": usage["completion_tokens_details"],
        "total_tokens": usage["total_tokens"],
    }


def unfinished(name: str, model: str, moment: int, echo: dict[str, Any]) -> View:
    head = {"id": name, "object": "response", "created_at": moment, "model": model, "status": "in_progress"}
    return (
        head
        | dict.fromkeys(("completed_at", "error", "incomplete_details", "usage"))
        | {"output": []}
        | with_defaults(echo)
    )


class ResponsePresenter(ReportingPresenter):
    """Shows a turn as a response."""

    def __init__(self, nonce: str, echo: dict[str, Any], toolbox: Toolbox) -> None:
        self.stored = echo.get("store", True)
        self._nonce, self._echo, self._toolbox = nonce, echo, toolbox
        self._events = Events()

    def begin(self, opening: Opening) -> None:
        super().begin(opening)
        self._id = response_id(opening.session_id, opening.seq, self._nonce)
        self._output = OutputStream(
            self._events, f"msg_{opening.session_id.removeprefix('sess_')}_{opening.seq}", self._toolbox
        )

    def plain(self, answer: Answer) -> Json:
        return self.reported(response_view(self._id, self._annotated(answer), self._echo), answer)

    def deltas(self, chunks: list[Chunk]) -> bytes:
        self._start()
        for chunk in chunks:
            self._output.add(chunk)
        return self._events.take()

    def done(self, answer: Answer) -> bytes:
        self._start()
        answer = self._annotated(answer)
        output = self._output.finish(answer["message"], cut=answer["finish_reason"] in _INCOMPLETE)
        response = response_view(self._id, answer, self._echo) | {"output": output}
        self._events.add(last_event_name(response), response=response)
        return self._events.take()

    def failed(self, body: dict[str, Any]) -> bytes:
        error = body["error"]
        self._start()
        if error["code"] == "turn_cancelled":
            self._events.add("response.incomplete", response=self._opened | {"status": "cancelled"})
            return self._events.take()
        self._events.add("error", code=error["code"], message=error["message"], param=error["param"], error=error)
        if self.opening:
            failure = {"status": "failed", "error": {"code": "server_error", "message": error["message"]}}
            self._events.add("response.failed", response=self._opened | failure)
        return self._events.take()

    def _start(self) -> None:
        if self.opening and not self._events.count:
            self._opened = unfinished(self._id, self.opening.model, int(time.time()), self._echo)
            self._events.add("response.created", response=self._opened)
            self._events.add("response.in_progress", response=self._opened)

    def _annotated(self, answer: Answer) -> Answer:
        return answer | {"message": self._toolbox.annotated(answer["message"])}
