"""A prompt as the `system` and `messages` of Anthropic's Messages API."""

import binascii
from collections.abc import Sequence
from typing import Any

import orjson

from service.conversation.messages import Message
from service.providers.adapters.history import ANTHROPIC_FORMAT, for_native_api, in_written_order, tool_name
from service.providers.cache_markers import MARKERS
from service.providers.parts import CACHE_MARK, Part, parts_of, placeholder, text_part
from service.providers.reshaping import opened_by_user, split_instructions

_NO_MARKER = ("thinking", "redacted_thinking")


def anthropic_prompt(messages: Sequence[Message]) -> tuple[list[Part], list[Message]]:
    """The blocks of `system`, and the messages. The API reads a string as one text block, so a plain one stays so."""
    instructions, dialogue = split_instructions(for_native_api(messages))
    turns: list[Message] = []
    last_role = ""
    dialogue = opened_by_user(dialogue)
    for message in dialogue:
        role = message["role"]
        # Only the last can be blank.
        if role != last_role and len(message) == 2 and type(message["content"]) is str and message is not dialogue[-1]:
            turns.append(message)
        elif not (blocks := _blocks(message)):
            continue
        elif (role := "user" if role == "tool" else role) == last_role:
            turns[-1] = _joined(turns[-1], blocks)
        else:
            turns.append({"role": role, "content": blocks})
        last_role = role
    return [block for message in instructions for block in _blocks(message)], turns


def _joined(turn: Message, added: list[Part]) -> Message:
    if type(blocks := turn["content"]) is str:
        blocks = [text_part(blocks)]
    blocks += added
    if added[0]["type"] == "tool_result" != blocks[-2]["type"]:  # Results must come first.
        blocks.sort(key=lambda block: block["type"] != "tool_result")
    return {"role": turn["role"], "content": blocks}


def _blocks(message: Message) -> list[Part]:
    role, content = message["role"], message["content"]
    if role == "assistant":
        blocks = [_written(kind, value) for kind, value in in_written_order(message, ANTHROPIC_FORMAT)]
    elif role == "tool":
        result = content if type(content) is str and not content.isspace() else _content_blocks(message) or ""
        blocks = [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": result}]
    else:
        blocks = _content_blocks(message)
    if CACHE_MARK in message and blocks and blocks[-1]["type"] not in _NO_MARKER:
        blocks[-1] |= MARKERS["cache_control"]
    return blocks


def _content_blocks(message: Message) -> list[Part]:
    return [_block(part) for part in parts_of(message) if part.get("text", "…").strip()]  # It refuses blank text.


def _written(kind: str, value: Any) -> Part:
    if kind == "text":
        return text_part(value)
    if kind == "reasoning":
        if "data" in value:
            return {"type": "redacted_thinking", "data": value["data"]}
        return {"type": "thinking", "thinking": value.get("text", ""), "signature": value.get("signature", "")}
    if function := value.get("function"):
        name, given = function["name"], orjson.loads(function["arguments"])
    else:
        name, given = value["custom"]["name"], {"input": value["custom"]["input"]}
    return {"type": "tool_use", "id": value["id"], "name": tool_name(name), "input": given}


def _block(part: Part) -> Part:
    match part:
        case {"type": "text"}:
            return text_part(part["text"])
        case {"image_url": {"url": str(url)} | str(url)}:
            return {"type": "image", "source": _source(url)}
        case {"file": {"file_data": str(data)}}:
            return {"type": "document", "source": _source(data if ":" in data[:8] else f"data:application/pdf,{data}")}
    return text_part(placeholder(part))


def _source(url: str) -> dict[str, str]:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    header, _, data = url.partition(",")
    media_type = header.removeprefix("data:").partition(";")[0].replace("image/jpg", "image/jpeg")
    if media_type.startswith("text/"):
        try:
            return {
                "type": "text",
                "media_type": "text/plain",
                "data": binascii.a2b_base64(data).decode(errors="replace"),
            }
        except ValueError:
            pass  # The provider says what is wrong with it.
    return {"type": "base64", "media_type": media_type, "data": data}
