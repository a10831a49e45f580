"""Stored messages in a form that any provider accepts. A refused one would block its session for ever.

Clients, imports and other models have all written to a history, so nothing about a stored message is assumed beyond
the checks that it passed on its way in.
"""

import re
from collections.abc import Sequence
from types import NoneType
from typing import Any, NamedTuple

import orjson

from service.conversation.jsontext import nests_deeper
from service.conversation.messages import UNSENT_FIELDS, Message
from service.conversation.reasoning import replays_reasoning, without_reasoning
from service.providers.parts import is_blank, parts_of, placeholder, text_part
from service.tokens.fields import speaker_name

_NEVER_SENT = UNSENT_FIELDS | {"annotations"}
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
