"""Messages, shown as the items of Responses and Conversations. An item's id says where its message is."""

import re
from typing import Any

from pydantic import Field

from service.conversation.messages import PRIVATE_FIELD, RESULT_ROLES, text_of
from service.conversation.shapes import OpenShape

View = dict[str, Any]

_ID = re.compile(r"(?:msg|fc|fco)_([0-9a-f]{32})_([0-9]{1,9})(?:_[0-9]+)?")


class ItemOut(OpenShape):
    id: str
    type: str = Field(description="`message`, `function_call` or `function_call_output`, in OpenAI's shape.")


def locate_item(item_id: str) -> tuple[str, int] | None:
    """The owner and seq of its message, if the id was made here."""
    found = _ID.fullmatch(item_id)
    return (f"sess_{found[1]}", int(found[2])) if found else None


def call_item_id(message_id: str, place: int) -> str:
    return f"fc{message_id.removeprefix('msg')}_{place}"


def items_of(message: View, logprobs: list[dict[str, Any]] | None = None) -> list[View]:
    """At least one item for a message as clients read it."""
    role, name = message["role"], message["id"]
    items: list[View] = []
    calls = message.get("tool_calls") or ()
    if role in RESULT_ROLES:
        content, call_id = message.get("content") or "", message.get("tool_call_id") or message.get("name")
        output = content if isinstance(content, str) else [_input_part(part) for part in content]
        result = {"id": f"fco{name.removeprefix('msg')}", "type": "function_call_output", "call_id": call_id}
        items.append(result | {"output": output, "status": "completed"})
    elif message.get("content") or message.get("refusal") or not calls:
        parts = _output_parts(message, logprobs) if role == "assistant" else _input_parts(message["content"])
        status = "incomplete" if message["status"] == "incomplete" else "completed"
        items.append({"id": name, "type": "message", "role": role, "content": parts, "status": status})
    items += [call_item(call_item_id(name, place), call) for place, call in enumerate(calls)]
    if given := message.get(PRIVATE_FIELD, {}).get("id"):
        items[0]["id"] = given
    return items


def call_item(item_id: str, call: dict[str, Any]) -> View:
    function = call.get("function") or {}
    said = {"name": function.get("name", ""), "arguments": function.get("arguments", "")}
    return {"id": item_id, "type": "function_call", "call_id": call["id"], **said, "status": "completed"}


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
