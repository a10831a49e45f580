"""Stored messages in a form that any provider accepts. A refused one would block its session for ever.

Clients, imports and other models have all written to a history, so nothing about a stored message is assumed beyond
the checks that it passed on its way in.
"""

import re
from collections.abc import Sequence
from itertools import groupby
from types import NoneType
from typing import Any, NamedTuple

import orjson

from service.conversation.jsontext import nests_deeper
from service.conversation.messages import UNSENT_FIELDS, Message, calls_of
from service.conversation.reasoning import replays_reasoning, without_reasoning
from service.tokens.fields import speaker_name

Part = dict[str, Any]

CACHE_MARK: Any = object()
"""A key on a message that ends a prefix to cache, which no client can forge. Each adapter turns it into a marker."""
INSTRUCTION_ROLES = frozenset({"system", "developer"})

_NEVER_SENT = UNSENT_FIELDS | {"annotations"}
_SAYS_SOMETHING = frozenset({"tool_calls", "function_call", "audio"})
_DEEPEST_ARGUMENTS = 64
"""Levels of JSON. Arguments are sent parsed to some providers, and the encoder has a limit."""
_SPACE = re.compile(r"\s")


class Sendable(NamedTuple):
    messages: list[Message]
    unusual: list[int]
    """The places of those that may be more than a role and a text. A long chat has few, and only they need work."""


def sendable(messages: Sequence[Message]) -> Sendable:
    """Each with `content` and well-formed calls. A blank message is left out, unless it is the one to answer."""
    places = [
        at
        for at, message in enumerate(messages)
        if len(message) != 2 or type(content := message.get("content")) is not str or not content or content.isspace()
    ]
    kept, unusual, dropped = list(messages), [], 0
    for at in places:
        if not _is_tidy_step(message := messages[at]):
            kept[at - dropped] = tidied = _tidied(message)
            if is_blank(tidied) and at < len(messages) - 1:
                del kept[at - dropped]
                dropped += 1
                continue
        unusual.append(at - dropped)
    return Sendable(kept, unusual)


def _is_tidy_step(message: Message) -> bool:
    """A short cut for the calls and results that an agent's history is made of."""
    if len(message) != 3 or type(message.get("content", 0)) not in (str, NoneType):
        return False
    if calls := message.get("tool_calls"):
        return bool(list(map(_tidy_call, calls)) == calls)
    return message["role"] == "tool" and "tool_call_id" in message


def is_blank(message: Message) -> bool:
    if message["role"] in ("tool", "function") or not _SAYS_SOMETHING.isdisjoint(message):
        return False
    return not any(part.get("text", "…").strip() for part in parts_of(message))


def _tidied(message: Message) -> Message:
    kept = {
        field: value
        for field, value in message.items()
        if value is not None and value != [] and field not in _NEVER_SENT
    }
    if "reasoning_details" in kept and not replays_reasoning(kept):
        kept = without_reasoning(kept)
    if "name" in kept:
        if name := speaker_name(kept["name"]):
            kept["name"] = name
        else:
            del kept["name"]
    if "tool_calls" in kept:
        kept["tool_calls"] = [_tidy_call(call) for call in kept["tool_calls"]]
    if "function_call" in kept:
        kept["function_call"] = _tidy_function(kept["function_call"])
    if type(content := kept.get("content")) is list:
        takes_media = kept["role"] in ("user", "tool")
        parts = [part if takes_media or "text" in part else text_part(placeholder(part)) for part in parts_of(kept)]
        kept["content"] = [part for part in parts if part.get("text", "…").strip()] or ""
    elif not content:
        makes_calls = "tool_calls" in kept or "function_call" in kept
        kept["content"] = content if makes_calls else str(kept.pop("refusal", ""))
    return kept


def _tidy_call(call: dict[str, Any]) -> dict[str, Any]:
    if call.get("type") == "function" and (function := call.get("function")):
        tidied = _tidy_function(function)
        return call if tidied is function else call | {"function": tidied}
    match call:
        case {"type": "custom", "custom": {"name": str(), "input": str()}} if "function" not in call:
            return call
    return {"id": call["id"], "type": "function", "function": _tidy_function(call.get("function") or {})}


def _tidy_function(function: dict[str, Any]) -> dict[str, Any]:
    """Chat templates parse the arguments, so those that a cap has cut, or that were never JSON, are left out."""
    name, arguments = function.get("name") or "", function.get("arguments") or ""
    is_json = parsed_arguments(arguments) is not None
    if is_json and name and not _SPACE.search(name):
        return function
    return function | {"name": _SPACE.sub("_", name) or "unnamed", "arguments": arguments if is_json else "{}"}


def parsed_arguments(arguments: str) -> dict[str, Any] | None:
    """None unless they are a JSON object."""
    try:
        parsed = orjson.loads(arguments)
    except ValueError:
        return None
    may_be_deep = (
        len(arguments) > 2 * _DEEPEST_ARGUMENTS and arguments.count("{") + arguments.count("[") > _DEEPEST_ARGUMENTS
    )
    return None if type(parsed) is not dict or (may_be_deep and nests_deeper(parsed, _DEEPEST_ARGUMENTS)) else parsed


def without_name_or_legacy_call(message: Message) -> Message:
    """For an API that has neither: a name leads its text, and a call without an id is retold."""
    if "name" not in message and "function_call" not in message:
        return message
    if message["role"] == "function":
        return {"role": "user", "content": parts_of(message) or "…"}
    if "function_call" in message:
        calls = message.get("tool_calls")
        return retold(message | {"tool_calls": None}) | ({"tool_calls": calls} if calls else {})
    return message if message["role"] == "tool" else _prefixed(message, message["name"])


def split_instructions(messages: list[Message]) -> tuple[list[Message], list[Message]]:
    """The system and developer messages, and the dialogue."""
    instructions = [message for message in messages if message["role"] in INSTRUCTION_ROLES]
    if len(instructions) == 1 and instructions[0] is messages[0]:
        return instructions, messages[1:]
    dialogue = (
        [message for message in messages if message["role"] not in INSTRUCTION_ROLES] if instructions else messages
    )
    return instructions, dialogue


def opened_by_user(dialogue: list[Message]) -> list[Message]:
    """What comes before the first user message is quoted within it."""
    first = next((at for at, message in enumerate(dialogue) if message["role"] == "user"), len(dialogue))
    if first == 0:
        return dialogue
    opening = [retold(message) for message in dialogue[:first]] + dialogue[first : first + 1]
    if len(opening) > 1:
        opening[0] = _prefixed(opening[0], "Assistant")
    quoted = merged(opening, "user")
    return [quoted | {"content": "…"} if is_blank(quoted) else quoted, *dialogue[first + 1 :]]


def merged(messages: list[Message], role: str) -> Message:
    if len(messages) == 1:
        return messages[0] | {"role": role}
    if len({message.get("name") for message in messages}) > 1:
        messages = [_prefixed(message, message["name"]) if "name" in message else message for message in messages]
    parts: list[Part] = []
    for is_text, run in groupby((part for each in messages for part in parts_of(each)), lambda part: "text" in part):
        alike = list(run)
        parts += [text_part("\n\n".join(part["text"] for part in alike))] if is_text else alike
    content = parts if any("text" not in part for part in parts) else "".join(part["text"] for part in parts)
    mark = {CACHE_MARK: True} if any(CACHE_MARK in message for message in messages) else {}
    return messages[-1] | {"role": role, "content": content} | mark


def _prefixed(message: Message, speaker: str) -> Message:
    parts = parts_of(message)
    if parts and "text" in parts[0]:
        parts = [text_part(f"{speaker}: {parts[0]['text']}"), *parts[1:]]
    return {field: value for field, value in message.items() if field != "name"} | {"content": parts or ""}


def retold(message: Message) -> Message:
    """A call or a result as plain content."""
    calls = [text_part(f"{name}({arguments})") for _, name, arguments in calls_of(message)]
    return {"role": message["role"], "content": parts_of(message) + calls or ""}


def parts_of(message: Message) -> list[Part]:
    """A part has the key `text` only if it is a text part."""
    content = message.get("content") or str(message.get("refusal") or "") or []
    if isinstance(content, str):
        return [text_part(content)]
    return [part if part["type"] == "text" else _other_part(part) for part in content]


def _other_part(part: Part) -> Part:
    if part["type"] in ("refusal", "input_text", "output_text"):
        return text_part(str(part.get("refusal") or part.get("text") or ""))
    return {key: value for key, value in part.items() if key != "text"} if "text" in part else part


def placeholder(part: Part) -> str:
    return f"<{str(part.get('type')).removeprefix('input_').removesuffix('_url')}>"


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}
