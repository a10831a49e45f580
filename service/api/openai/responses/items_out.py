"""Messages, shown as the items of Responses and Conversations. An item's id says where its message is."""

import re
from typing import Any

import orjson
from pydantic import Field

from service.api.openai.responses.reasoning import reasoning_item, reasoning_state, reasoning_text
from service.conversation.messages import PRIVATE_FIELD, RESULT_ROLES, calls_of, text_of
from service.conversation.shapes import OpenShape

View = dict[str, Any]

# What these routes keep under a message's private field.
GIVEN_ID = "id"
"""The id that a conversation's item came with."""
DECLARED = "tools"
"""What each function that a reply calls was declared as, where that was not a plain function."""
SHOWN_AS = "item"
"""The fields of a result's item, where that is not a `function_call_output`."""
SOURCE = "source"
"""The id of the item that a message was copied from."""

_ID = re.compile(r"(?:msg|rs|fc|fco|ctc|tsc)_([0-9a-f]{32})_([0-9]{1,9})(?:_[0-9]+)?")


class ItemOut(OpenShape):
    id: str
    type: str = Field(description="`message`, `reasoning`, or a call or its output, in OpenAI's shape.")


def locate_item(name: str) -> tuple[str, int] | None:
    """The owner and seq of an item's message, if its id was made here."""
    found = _ID.fullmatch(name)
    return (f"sess_{found[1]}", int(found[2])) if found else None


def item_id(prefix: str, message_id: str, place: int | None = None) -> str:
    return prefix + message_id.removeprefix("msg") + ("" if place is None else f"_{place}")


def items_of(message: View, logprobs: list[dict[str, Any]] | None = None) -> list[View]:
    """At least one item for a message as clients read it."""
    role, name, private = message["role"], message["id"], message.get(PRIVATE_FIELD, {})
    items: list[View] = []
    if role == "assistant" and (state := reasoning_state(message)):
        items.append(reasoning_item(item_id("rs", name), state, reasoning_text(message)))
    calls = [call for call in calls_of(message) if call.id is not None]
    if role in RESULT_ROLES:
        content, call_id = message.get("content") or "", message.get("tool_call_id") or message.get("name")
        output = content if isinstance(content, str) else [_input_part(part) for part in content]
        result = {"id": item_id("fco", name), "type": "function_call_output", "call_id": call_id, "output": output}
        items.append(result | {"status": "completed"} | private.get(SHOWN_AS, {}))
    elif message.get("content") or message.get("refusal") or not (calls or (items and message.get("content") is None)):
        parts = _output_parts(message, logprobs) if role == "assistant" else _input_parts(message["content"])
        status = "incomplete" if message["status"] == "incomplete" else "completed"
        phase = {"phase": message["phase"]} if message.get("phase") else {}
        items.append({"id": name, "type": "message", "role": role, "content": parts, "status": status, **phase})
    for place, call in enumerate(calls):
        items.append(call_item(item_id("fc", name, place), *call, private.get(DECLARED, {}).get(call.name)))
    if given := private.get(GIVEN_ID):
        items[0]["id"] = given
    return items


def call_item(name: str, call_id: str | None, function: str, arguments: str, declared: dict[str, str] | None) -> View:
    item = {"id": name, "call_id": call_id, "name": function, "status": "completed"} | (declared or {})
    if item.get("type") == "custom":
        given = _parsed(arguments).get("input")
        text = given if isinstance(given, str) else arguments
        return item | {"id": "ctc" + name.removeprefix("fc"), "type": "custom_tool_call", "input": text}
    if item.get("type") == "tool_search":
        own = {"type": "tool_search_call", "execution": "client", "arguments": _parsed(arguments)}
        return {"id": "tsc" + name.removeprefix("fc"), "call_id": call_id, "status": "completed", **own}
    return item | {"type": "function_call", "arguments": arguments}


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        value = orjson.loads(arguments)
    except orjson.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}


def part_text(part: View) -> tuple[str, str]:
    """The message field that an output part shows, and its text."""
    return ("refusal", part["refusal"]) if part["type"] == "refusal" else ("content", part["text"])


def output_part(field: str, text: str, logprobs: list[dict[str, Any]] | None = None) -> View:
    """For a message's `content` or `refusal`."""
    if field == "refusal":
        return {"type": "refusal", "refusal": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs_view(logprobs)}


def logprobs_view(logprobs: list[dict[str, Any]] | None) -> list[View]:
    return [
        _logprob(each) | {"top_logprobs": [_logprob(other) for other in each.get("top_logprobs") or ()]}
        for each in logprobs or ()
    ]


def _logprob(given: dict[str, Any]) -> View:
    return {"token": given.get("token", ""), "logprob": given.get("logprob"), "bytes": given.get("bytes") or []}


def _output_parts(message: View, logprobs: list[dict[str, Any]] | None) -> list[View]:
    text, refusal = text_of(message), message.get("refusal")
    parts = [output_part("content", text, logprobs)] if text or not refusal else []
    return [*parts, output_part("refusal", refusal)] if refusal else parts


def _input_parts(content: str | list[View]) -> list[View]:
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else list(map(_input_part, content))


def _input_part(part: View) -> View:
    inner = part.get(part["type"])
    if part["type"] == "image_url" and isinstance(inner, dict):
        return {"type": "input_image", "image_url": inner.get("url"), "detail": inner.get("detail", "auto")}
    if part["type"] == "file" and isinstance(inner, dict):
        return {"type": "input_file"} | inner
    return {"type": "input_text", "text": part["text"]} if part["type"] == "text" else part
