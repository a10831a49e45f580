"""The adapter for OpenAI's Chat Completions API, which nearly every provider speaks."""

from collections.abc import Mapping
from typing import Any

import orjson

from service.conversation.jsontext import nests_deeper
from service.conversation.messages import PRIVATE_FIELD, Message
from service.conversation.replies import Chunk
from service.providers.adapters.chat_messages import chat_messages
from service.providers.adapters.protocol import Request
from service.providers.adapters.reader import (
    ReplyReader,
    expect,
    garbage,
    new_call_id,
    read_logprobs,
    read_openai_usage,
)
from service.providers.assembly import joined_details
from service.providers.refusals import Refusal

_DEEPEST_FIELD = 32
"""Levels of JSON in a field that Longtalk does not know. It must still be possible to store and send it."""
_TEXT_FIELDS = frozenset({"role", "content", "refusal", "reasoning_content", "reasoning"})


class ChatAdapter:
    def path(self, base_url: str) -> str:
        return "/chat/completions"

    def headers(self, key: str | None, body: Mapping[str, Any]) -> Mapping[str, str]:
        return {}

    def body(self, request: Request) -> dict[str, Any]:
        body = {**request.params, "model": request.model, "messages": chat_messages(request.messages, request.profile)}
        body.pop("reasoning_summary", None)  # Only the Responses API writes one.
        if request.cap is not None:
            body[request.profile.cap_parameter] = request.cap
        if request.stream:
            body["stream"] = True
            if request.profile.stream_options:
                body["stream_options"] = {"include_usage": True}
        return body

    def reader(self, params: Mapping[str, Any]) -> ReplyReader:
        return ChatReader()


class ChatReader(ReplyReader):
    def __init__(self) -> None:
        super().__init__()
        self._calls: list[tuple[str, str | None]] = []
        """The id and name of each streamed call so far."""
        self._places: dict[int | None, int] = {}
        """From the provider's index to the place in `_calls` of the last call that had it."""
        self._ended: set[int] = set()
        """The calls whose last fragment of arguments ended with a closing brace."""
        self._details: list[Any] = []

    def _answer(self, answer: dict[str, Any]) -> list[Chunk]:
        choice = answer["choices"][0]
        message = choice["message"]
        chunk = self._chunk(choice, message, answer.get("usage"))
        for index, call in enumerate(chunk.delta.get("tool_calls", ())):
            call["index"] = index
        if error := answer.get("error") or choice.get("error"):
            self._fail(error)
        chunk.finish_reason = chunk.finish_reason or ("tool_calls" if message.get("tool_calls") else "stop")
        return [chunk]

    def _event(self, event: dict[str, Any]) -> Chunk | None:
        choices = event.get("choices")
        choice = choices[0] if choices and not choices[0].get("index") else {}
        chunk = self._chunk(choice, choice.get("delta") or {}, event.get("usage"))
        delta = chunk.delta
        for call in delta.get("tool_calls", ()):
            self._identify(call)
        if "reasoning_details" in delta:
            self._details += expect(delta.pop("reasoning_details"), list)
        if chunk.finish_reason and self._details:  # Held back, so that clients get each block whole.
            delta["reasoning_details"], self._details = joined_details(self._details), []
        return chunk if choice or chunk.usage else None

    def _chunk(self, choice: dict[str, Any], delta: Message, usage: Any) -> Chunk:
        if len(delta) != 1 or type(delta.get("content")) is not str:
            delta = _checked(delta)
        chunk = Chunk(delta)
        if reason := choice.get("finish_reason"):
            chunk.finish_reason = self._finish(reason)
            if error := choice.get("error"):
                self.failure = Refusal(200, error)
        if logprobs := choice.get("logprobs"):
            chunk.logprobs = read_logprobs(logprobs.get("content"))
        if usage:
            chunk.usage = read_openai_usage(usage)
            self.usage = chunk.usage or self.usage
        return chunk

    def _identify(self, fragment: dict[str, Any]) -> None:
        """Give each call an index of its own, and an id in its first fragment. Providers omit or repeat both."""
        index = fragment["index"] if type(fragment.get("index")) is int else None
        function = fragment.get("function") or {}
        given_id, name, arguments = fragment.pop("id", None), function.get("name"), function.get("arguments") or ""
        ids = [call_id for call_id, _ in self._calls]
        place = ids.index(given_id) if given_id in ids and index is None else self._places.get(index)
        if place is not None and name and self._calls[place][1]:
            has_other_id = given_id and given_id != ids[place]
            starts_again = place in self._ended and (not arguments or arguments.startswith("{"))
            if has_other_id or name != self._calls[place][1] or (starts_again and (arguments or not given_id)):
                place = None
            else:
                del function["name"]  # Clients join the strings of all fragments.
        if place is None:
            place = len(self._calls)
            fragment["id"] = given_id if given_id and given_id not in ids else new_call_id()
            self._calls.append((fragment["id"], name))
        elif name:
            self._calls[place] = (ids[place], name)
        if arguments:
            (self._ended.add if arguments.rstrip().endswith("}") else self._ended.discard)(place)
        fragment["index"] = self._places[index] = place


def _checked(delta: Message) -> Message:
    """Without its empty fields, and with those that Longtalk reads of the right type."""
    delta = {field: value for field, value in delta.items() if value is not None and value != []}
    delta.pop(PRIVATE_FIELD, None)
    if isinstance(parts := delta.get("content"), list):
        delta["content"] = "".join(part["text"] for part in parts if part.get("type") == "text")
    for field in ("content", "refusal", "reasoning_content"):
        expect(delta.get(field, ""), str)
    if delta.keys() <= _TEXT_FIELDS:
        return delta
    if nests_deeper(delta, _DEEPEST_FIELD):
        raise garbage()
    for call in expect(delta.get("tool_calls", []), list):
        expect(call.get("id") or "", str)
        _check_function(call.get("function") or {})
        for value in (call.get("custom") or {}).values():
            expect(value or "", str)
    _check_function(delta.get("function_call", {}))
    return delta


def _check_function(function: dict[str, Any]) -> None:
    expect(function.get("name") or "", str)
    if not isinstance(arguments := function.get("arguments"), str | None):
        function["arguments"] = orjson.dumps(arguments).decode()
