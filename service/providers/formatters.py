"""A built prompt in the order of roles that a model takes, or in the shape of another tool's API.

No formatter adds a message, and what it adds to a text is less than the framing of the message that it merges away.
So a formatted prompt is never larger than the one that was counted.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import orjson

from service.conversation.messages import RESULT_ROLES, Message, calls_of
from service.providers.adapters.anthropic_messages import anthropic_prompt
from service.providers.parts import parts_of, placeholder
from service.providers.reshaping import merged, opened_by_user, retold, split_instructions
from service.providers.sendable import parsed_arguments, sendable


def _one_system(messages: list[Message]) -> list[Message]:
    """One system message, first, and no developer role: what Qwen's template and most other providers need."""
    instructions, dialogue = split_instructions(messages)
    return [merged(instructions, "system"), *dialogue] if instructions else dialogue


def _alternating(messages: list[Message]) -> list[Message]:
    """One system message, then user and assistant by turns. An assistant's turn may hold calls and their results."""
    instructions, dialogue = split_instructions(messages)
    turns: list[Message] = []
    for from_user, run in groupby(opened_by_user(dialogue), lambda message: message["role"] == "user"):
        if from_user and turns and turns[-1]["role"] in RESULT_ROLES:
            # These templates refuse a user straight after a result, so the last calls are retold as text.
            start = max((at for at, each in enumerate(turns) if each["role"] == "assistant"), default=0)
            turns[start:] = [merged([retold(each) for each in turns[start:]], "assistant")]
        for role, alike in groupby(run, lambda message: message["role"]):
            neighbours = list(alike)
            turns += neighbours if role in RESULT_ROLES else [merged(neighbours, role)]
    return _one_system(instructions) + turns


ROLE_ORDERS: dict[str, Callable[[list[Message]], list[Message]]] = {
    "openai": lambda messages: messages,
    "one_system": _one_system,
    "alternating": _alternating,
}
"""By a profile's `formatter`. Each takes messages that are already sendable."""


def render(name: str, messages: Sequence[Message]) -> dict[str, Any]:
    """The fields of a request that hold the prompt. The given messages are not changed."""
    if name == "sharegpt":
        return {"messages": [entry for message in messages for entry in sharegpt_entries(message)]}
    if name == "anthropic":
        return _anthropic(messages)
    return {"messages": ROLE_ORDERS[name](sendable(messages).messages)}


def sharegpt_entries(message: Message) -> list[dict[str, str]]:
    """`{"from", "value"}`, as fine-tuning tools read it."""
    speakers = {"system": "system", "developer": "system", "user": "human", "assistant": "gpt"}
    entries = []
    value = "\n".join(part.get("text", placeholder(part)) for part in parts_of(message))
    calls = [
        {"name": name, "arguments": arguments if (parsed := parsed_arguments(arguments)) is None else parsed}
        for _, name, arguments in calls_of(message)
    ]
    if value or not calls:
        entries.append({"from": speakers.get(message["role"], "observation"), "value": value})
    if calls:
        entries.append({"from": "function_call", "value": orjson.dumps(calls if len(calls) > 1 else calls[0]).decode()})
    return entries


def _anthropic(messages: Sequence[Message]) -> dict[str, Any]:
    system, turns = anthropic_prompt(messages)
    for turn in turns:
        match turn["content"]:
            case [{"type": "text", "text": text}]:
                turn["content"] = text
    return ({"system": "\n\n".join(block["text"] for block in system)} if system else {}) | {"messages": turns}
