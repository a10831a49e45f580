"""The adapter for OpenAI's Responses API. Nothing is stored at the provider, so each call carries its whole prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

from service.conversation.messages import Message
from service.conversation.replies import Chunk
from service.providers.adapters.history import (
    RESPONSES_FORMAT,
    for_native_api,
    in_written_order,
    position,
    tool_name,
)
from service.providers.adapters.passthrough import passed_through
from service.providers.adapters.protocol import Request
from service.providers.adapters.reader import ReplyReader, expect, new_call_id, read_logprobs, read_openai_usage
from service.providers.cache_markers import MARKERS
from service.providers.formatters import ROLE_ORDERS
from service.providers.parts import CACHE_MARK, Part, placeholder

Item = dict[str, Any]

_SMALLEST_CAP = 16
"""Tokens. The API refuses a smaller `max_output_tokens`."""
_TRANSLATED = frozenset(
    {"tools", "tool_choice", "response_format", "verbosity", "reasoning_effort", "reasoning_summary", "logprobs"}
)
# Beside `stop`, these would bring in text that is uncounted, or that others have stored under the operator's key.
_REFUSED = frozenset({"stop", "input", "instructions", "previous_response_id", "conversation", "prompt", "background"})
_CALLS = {"function_call": ("function", "arguments"), "custom_tool_call": ("custom", "input")}
_TEXT_EVENTS = {
    "response.refusal.delta": "refusal",
    "response.reasoning_summary_text.delta": "reasoning_content",
    "response.reasoning_text.delta": "reasoning_content",
}


class ResponsesAdapter:
    def path(self, base_url: str) -> str:
        return "/responses"

    def headers(self, key: str | None, body: Mapping[str, Any]) -> Mapping[str, str]:
        return {}

    def body(self, request: Request) -> dict[str, Any]:
        params, profile = request.params, request.profile
        messages = ROLE_ORDERS[profile.formatter](for_native_api(request.messages))
        body = passed_through(params, _TRANSLATED, _REFUSED) if params else {}
        body |= {"model": request.model, "input": _items(messages), "store": False}
        if tools := params.get("tools"):
            body["tools"] = [_tool(tool) for tool in tools]
        if choice := params.get("tool_choice"):
            body["tool_choice"] = _tool_choice(choice)
        if text := _given(format=_flat(params.get("response_format")), verbosity=params.get("verbosity")):
            body["text"] = text
        if reasoning := _given(effort=params.get("reasoning_effort"), summary=params.get("reasoning_summary")):
            body["reasoning"] = reasoning
        include = ["reasoning.encrypted_content"] * profile.reasoning
        include += ["message.output_text.logprobs"] * bool(params.get("logprobs"))
        cap = request.cap and max(request.cap, _SMALLEST_CAP)
        return body | _given(include=include, max_output_tokens=cap, stream=request.stream)

    def reader(self, params: Mapping[str, Any]) -> ReplyReader:
        return ResponsesReader()


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _flat(shape: Any) -> Any:
    """Chat Completions nests an object's fields under its type, and Responses does not."""
    if isinstance(shape, dict) and isinstance(inner := shape.get(str(shape.get("type"))), dict):
        return {"type": shape["type"], **inner}
    return shape


def _tool(tool: Any) -> Any:
    flat = _flat(tool)
    if flat is not tool and flat["type"] == "function":
        return {"parameters": None, **flat, "strict": bool(flat.get("strict"))}  # Here, strict is the default.
    return flat | {"format": _flat(flat["format"])} if flat is not tool and flat.get("format") else flat


def _tool_choice(choice: Any) -> Any:
    flat = _flat(choice)
    return flat | {"tools": list(map(_flat, flat["tools"]))} if flat is not choice and "tools" in flat else flat


def _items(messages: Sequence[Message]) -> list[Item]:
    items: list[Item] = []
    custom_calls: set[str] = set()
    for message in messages:
        role, content = message["role"], message["content"]
        # The API reads a string as one text part, so a message reads the same once a cache marker makes it parts.
        if len(message) == 2 and type(content) is str and role != "system":
            items.append(message if role == "user" else {"type": "message", "role": role, "content": content})
            continue
        if role == "assistant":
            items += _assistant_items(message, custom_calls)
            continue
        parts: list[Part] = (
            [{"type": "input_text", "text": content}] if type(content) is str else list(map(_part, content))
        )
        if CACHE_MARK in message:
            parts[-1] |= MARKERS["breakpoints"]
        if role == "tool":
            kind = "custom_tool_call_output" if message["tool_call_id"] in custom_calls else "function_call_output"
            items.append({"type": kind, "call_id": message["tool_call_id"], "output": parts})
        else:
            items.append({"type": "message", "role": "developer" if role == "system" else role, "content": parts})
    return items


def _assistant_items(message: Message, custom_calls: set[str]) -> list[Item]:
    items: list[Item] = []
    phase = {"phase": message["phase"]} if message.get("phase") in ("commentary", "final_answer") else {}
    for kind, value in in_written_order(message, RESPONSES_FORMAT):
        if kind == "text":
            items.append({"type": "message", "role": "assistant", "content": value, **phase})
        elif kind == "reasoning":
            summary = [{"type": "summary_text", "text": text} for text in _as_list(value.get("summary"))]
            items.append(
                {"type": "reasoning", "id": value.get("id"), "summary": summary, "encrypted_content": value.get("data")}
            )
        else:
            item_type = "function_call" if "function" in value else "custom_tool_call"
            key, field = _CALLS[item_type]
            if key == "custom":
                custom_calls.add(value["id"])
            said = {"name": tool_name(value[key]["name"]), field: value[key][field]}
            items.append({"type": item_type, "call_id": value["id"], **said})
    return items


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _part(part: Part) -> Part:
    match part:
        case {"type": "text"}:
            return {"type": "input_text", "text": part["text"]}
        case {"image_url": {"url": str(url)} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail") or "auto"}
        case {"file": dict(file)}:
            return {"type": "input_file"} | {
                key: file[key] for key in ("file_id", "file_data", "filename") if key in file
            }
        case {"input_audio": {"data": str(data), "format": str(encoding)}}:
            return {"type": "input_audio", "audio_url": f"data:audio/{encoding};base64,{data}"}
    return {"type": "input_text", "text": placeholder(part)}


class ResponsesReader(ReplyReader):
    """Deltas are passed on as they come. What an item holds beyond them is added when it is done."""

    def __init__(self) -> None:
        super().__init__()
        self._text_length = 0
        self._calls: dict[str, tuple[int, str, str]] = {}
        """By item id: the call's index, and the names of its type and of its arguments' field."""
        self._streamed: set[Any] = set()
        """The ids of the items whose text came in deltas."""
        self._separator = {"content": "", "reasoning_content": "", "refusal": ""}
        """What goes before a field's next text: a blank line once an earlier item has written to it."""
        self._phase: str | None = None
        self._has_sent_phase = False

    def _answer(self, answer: dict[str, Any]) -> list[Chunk]:
        chunks = [self._item_done(item) for item in answer["output"]]
        return [*chunks, self._end(answer)]

    def _event(self, event: dict[str, Any]) -> Chunk | None:
        kind = event["type"]
        if kind == "response.output_text.delta":
            self._streamed.add(event.get("item_id"))
            logprobs = event.get("logprobs")
            return Chunk(
                {"content": self._text("content", event["delta"])}, read_logprobs(logprobs) if logprobs else None
            )
        if field := _TEXT_EVENTS.get(kind):
            self._streamed.add(event.get("item_id"))
            return Chunk({field: self._text(field, event["delta"])})
        match kind:
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                if call := self._calls.get(event.get("item_id", "")):
                    self._streamed.add(event["item_id"])
                    return Chunk({"tool_calls": [{"index": call[0], call[1]: {call[2]: expect(event["delta"], str)}}]})
            case "response.reasoning_summary_part.done":
                self._separator["reasoning_content"] = "\n\n"
            case "response.output_item.added" if event["item"]["type"] in _CALLS and event["item"].get("id"):
                return Chunk(
                    self._take_phase() | {"tool_calls": [self._open_call(event["item"], event["item"]["id"], "")]}
                )
            case "response.output_item.done":
                return self._item_done(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self.done = True
                return self._end(event["response"])
            case "error":
                self._fail(event)
        return None

    def _text(self, field: str, text: str) -> str:
        text, self._separator[field] = self._separator[field] + text, ""
        if field == "content":
            self._text_length += len(text)
        return text

    def _take_phase(self) -> dict[str, Any]:
        """Once, when the text is over: clients join the strings of all deltas."""
        if self._has_sent_phase or not self._phase:
            return {}
        self._has_sent_phase = True
        return {"phase": self._phase}

    def _open_call(self, item: Item, item_id: str, arguments: str) -> dict[str, Any]:
        key, field = _CALLS[item["type"]]
        self._calls[item_id] = (index := len(self._calls), key, field)
        said = {"name": expect(item["name"], str), field: arguments}
        return {"index": index, "id": expect(item.get("call_id") or new_call_id(), str), "type": key, key: said}

    def _item_done(self, item: Item) -> Chunk:
        chunk, item_id = Chunk({}), item.get("id")
        delta, is_new = chunk.delta, item_id not in self._streamed
        if item["type"] in _CALLS and is_new:
            key, field = _CALLS[item["type"]]
            arguments = expect(item.get(field, ""), str)
            if item_id in self._calls:
                delta["tool_calls"] = [{"index": self._calls[item_id][0], key: {field: arguments}}]
            else:
                delta["tool_calls"] = [self._open_call(item, item_id or new_call_id(), arguments)]
        elif item["type"] == "message":
            self._phase = expect(item.get("phase") or "", str) or self._phase
            for part in item["content"] if is_new else ():
                field, text = ("refusal", part["refusal"]) if "refusal" in part else ("content", part["text"])
                delta[field] = delta.get(field, "") + self._text(field, text)
                chunk.logprobs = [*(chunk.logprobs or ()), *(read_logprobs(part.get("logprobs")) or ())] or None
            self._separator["content"] = "\n\n" * bool(self._text_length)
        elif item["type"] == "reasoning":
            summary = [expect(part["text"], str) for part in item.get("summary") or ()]
            if text := "\n\n".join(summary or [part["text"] for part in item.get("content") or ()]):
                if is_new:
                    delta["reasoning_content"] = self._text("reasoning_content", text)
                self._separator["reasoning_content"] = "\n\n"
            if data := item.get("encrypted_content"):
                detail: Item = {"type": "reasoning.encrypted", "format": RESPONSES_FORMAT, "id": expect(item_id, str)}
                detail |= {"data": expect(data, str), "summary": summary}
                delta["reasoning_details"] = [detail | position(self._text_length, len(self._calls))]
        return chunk

    def _end(self, response: dict[str, Any]) -> Chunk:
        self.usage = read_openai_usage(response.get("usage"), "input", "output")
        status = response.get("status") or "completed"
        if response.get("error") or status not in ("completed", "incomplete"):
            self._fail(response.get("error") or f"the response's status is {str(status)[:64]}")
            return Chunk({}, usage=self.usage)
        reason = "tool_calls" if self._calls else "stop"
        if status == "incomplete":
            is_filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
            reason = "content_filter" if is_filtered else "length"
        return Chunk(self._take_phase(), None, self._finish(reason), self.usage)
