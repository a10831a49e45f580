"""A built prompt in the shape that a model or another API wants.

No formatter adds a message, and what it adds to a text is less than the framing of the message that it merges away.
So a formatted prompt is never larger than the one that was counted.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

import orjson

from service.conversation.jsontext import loads, nests_deeper
from service.conversation.messages import PRIVATE_FIELD, RESULT_ROLES, Message, text_of

Part = dict[str, Any]

_INSTRUCTION_ROLES = frozenset({"system", "developer"})
_CALL_FIELDS = frozenset({"id", "type", "function", "custom"})
_MESSAGE_FIELDS = frozenset(
    {"role", "content", "name", "tool_calls", "tool_call_id", "function_call", "refusal", "audio"}
)
_DEEPEST_ARGUMENTS = 64
_NEVER_SENT = frozenset({PRIVATE_FIELD, "annotations"})


class MessageFormatter(ABC):
    @abstractmethod
    def render(self, messages: Sequence[Message]) -> dict[str, Any]:
        """The fields of a request that hold the prompt. The given messages are not changed."""


class OpenAIFormatter(MessageFormatter):
    """Every role, in any order."""

    def render(self, messages: Sequence[Message]) -> dict[str, Any]:
        return {"messages": _sendable(messages)}


class OneSystemFormatter(MessageFormatter):
    """One system message, first, and no developer role: what Qwen's template and most other providers need."""

    def render(self, messages: Sequence[Message]) -> dict[str, Any]:
        system, dialogue = _split(messages)
        return {"messages": system + dialogue}


class AlternatingFormatter(MessageFormatter):
    """One system message, then user and assistant by turns. An assistant's turn may hold calls and their results."""

    def render(self, messages: Sequence[Message]) -> dict[str, Any]:
        system, dialogue = _split(messages)
        turns: list[Message] = []
        for from_user, run in groupby(_opened_by_user(dialogue), lambda message: message["role"] == "user"):
            if from_user and turns and turns[-1]["role"] in RESULT_ROLES:
                # These templates refuse a user straight after a result, so the last calls are retold as text.
                start = max((at for at, each in enumerate(turns) if each["role"] == "assistant"), default=0)
                turns[start:] = [_merged([_retold(each) for each in turns[start:]], "assistant")]
            for role, alike in groupby(run, lambda message: message["role"]):
                neighbours = list(alike)
                turns += neighbours if role in RESULT_ROLES else [_merged(neighbours, role)]
        return {"messages": system + turns}


class ShareGPTFormatter(MessageFormatter):
    """`{"from", "value"}`, as fine-tuning tools read it."""

    def render(self, messages: Sequence[Message]) -> dict[str, Any]:
        speakers = {"system": "system", "developer": "system", "user": "human", "assistant": "gpt"}
        entries = []
        for message in messages:
            value = "\n".join(part.get("text", _placeholder(part)) for part in _parts(message))
            calls = [{"name": name, "arguments": _parsed(arguments)} for _, name, arguments in _calls(message)]
            if value or not calls:
                entries.append({"from": speakers.get(message["role"], "observation"), "value": value})
            if calls:
                written = orjson.dumps(calls if len(calls) > 1 else calls[0]).decode()
                entries.append({"from": "function_call", "value": written})
        return {"messages": entries}


class AnthropicFormatter(MessageFormatter):
    """`system` and `messages` of Anthropic's Messages API."""

    def render(self, messages: Sequence[Message]) -> dict[str, Any]:
        system, dialogue = _split(messages)
        dialogue = _opened_by_user([message for message in dialogue if self._blocks(message)])  # It refuses blank text.
        spoken = [(message["role"] == "assistant", self._blocks(message)) for message in dialogue]
        turns = []
        for from_model, run in groupby(spoken, lambda each: each[0]):
            blocks = [block for _, each in run for block in each]
            content = blocks[0]["text"] if len(blocks) == 1 and blocks[0]["type"] == "text" else blocks
            turns.append({"role": "assistant" if from_model else "user", "content": content})
        return ({"system": text_of(system[0])} if system else {}) | {"messages": turns}

    def _blocks(self, message: Message) -> list[Part]:
        if message["role"] == "function" or message.get("function_call"):
            message = _retold(message)  # Legacy calls have no ids to pair them by.
        blocks = [self._block(part) for part in _parts(message) if part.get("text", "…").strip()]
        if message["role"] == "tool":
            content = message["content"] if isinstance(message.get("content"), str) else blocks
            return [{"type": "tool_result", "tool_use_id": message.get("tool_call_id"), "content": content}]
        for call_id, name, arguments in _calls(message):
            given = _parsed(arguments or "{}")
            given = given if isinstance(given, dict) else {"input": given}
            blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": given})
        return blocks

    def _block(self, part: Part) -> Part:
        if part.get("type") == "text":
            return part
        held = part.get("image_url") or part.get("file") or {}
        url = held.get("url") or held.get("file_data") if isinstance(held, dict) else held
        if not isinstance(url, str):
            return _text(_placeholder(part))
        source = {"type": "url", "url": url}
        if url.startswith("data:"):
            header, _, data = url.removeprefix("data:").partition(",")
            source = {"type": "base64", "media_type": header.partition(";")[0], "data": data}
        return {"type": "image" if "image_url" in part else "document", "source": source}


FORMATTERS: dict[str, MessageFormatter] = {
    "openai": OpenAIFormatter(),
    "one_system": OneSystemFormatter(),
    "alternating": AlternatingFormatter(),
    "sharegpt": ShareGPTFormatter(),
    "anthropic": AnthropicFormatter(),
}


def only_fields(messages: Sequence[Message], extra: Collection[str]) -> list[Message]:
    """With OpenAI's own fields and the `extra` ones, on messages and on their tool calls."""

    def trimmed(message: Message) -> Message:
        kept = {field: value for field, value in message.items() if field in _MESSAGE_FIELDS or field in extra}
        if calls := kept.get("tool_calls"):
            kept["tool_calls"] = [{f: v for f, v in call.items() if f in _CALL_FIELDS or f in extra} for call in calls]
        return kept

    return [message if len(message) == 2 and "content" in message else trimmed(message) for message in messages]


def _sendable(messages: Sequence[Message]) -> list[Message]:
    return [message if len(message) == 2 and message.get("content") else _tidied(message) for message in messages]


def _tidied(message: Message) -> Message:
    """Without what providers refuse of a reply that is sent back: nulls, empty lists and fields only for reading."""
    kept = {field: value for field, value in message.items() if field not in _NEVER_SENT and value not in (None, [])}
    if "content" not in kept:
        kept["content"] = None if "tool_calls" in kept or "function_call" in kept else kept.pop("refusal", "")
    return kept


def _split(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """The system message, if there is any, and the dialogue."""
    instructions: list[Message] = []
    dialogue: list[Message] = []
    for message in _sendable(messages):
        (instructions if message["role"] in _INSTRUCTION_ROLES else dialogue).append(message)
    return [_merged(instructions, "system")] if instructions else [], dialogue


def _opened_by_user(dialogue: list[Message]) -> list[Message]:
    """What comes before the first user message is quoted within it."""
    first = next((at for at, message in enumerate(dialogue) if message["role"] == "user"), len(dialogue))
    if first == 0:
        return dialogue
    opening = [_retold(message) for message in dialogue[:first]] + dialogue[first : first + 1]
    if len(opening) > 1:
        opening[0] = _prefixed(opening[0], "Assistant")
    return [_merged(opening, "user"), *dialogue[first + 1 :]]


def _merged(messages: list[Message], role: str) -> Message:
    if len(messages) == 1:
        return messages[0] | {"role": role}
    if len({message.get("name") for message in messages}) > 1:
        messages = [_prefixed(message, message["name"]) if "name" in message else message for message in messages]
    parts: list[Part] = []
    for is_text, run in groupby((part for each in messages for part in _parts(each)), lambda part: "text" in part):
        alike = list(run)
        parts += [_text("\n\n".join(part["text"] for part in alike))] if is_text else alike
    content = parts if any("text" not in part for part in parts) else "".join(part["text"] for part in parts)
    return messages[-1] | {"role": role, "content": content}


def _prefixed(message: Message, speaker: str) -> Message:
    parts = _parts(message)
    if parts and "text" in parts[0]:
        parts = [_text(f"{speaker}: {parts[0]['text']}"), *parts[1:]]
    return {field: value for field, value in message.items() if field != "name"} | {"content": parts or ""}


def _retold(message: Message) -> Message:
    """A call or a result as plain content."""
    calls = [_text(f"{name}({arguments})") for _, name, arguments in _calls(message)]
    return {"role": message["role"], "content": _parts(message) + calls or ""}


def _parts(message: Message) -> list[Part]:
    content = message.get("content") or message.get("refusal") or []
    parts = [_text(content)] if isinstance(content, str) else content
    return [_text(part.get("refusal", "")) if part.get("type") == "refusal" else part for part in parts]


def _calls(message: Message) -> list[tuple[str | None, str, str]]:
    """The id, name and arguments of each call."""
    made = [
        (call.get("id"), call.get("function") or call.get("custom") or {}) for call in message.get("tool_calls") or ()
    ]
    if legacy := message.get("function_call"):
        made.append((None, legacy))
    return [(call_id, each.get("name", ""), each.get("arguments", each.get("input", ""))) for call_id, each in made]


def _parsed(arguments: str) -> Any:
    try:
        parsed = loads(arguments.encode())
    except ValueError:
        return arguments
    return arguments if nests_deeper(parsed, _DEEPEST_ARGUMENTS) else parsed


def _placeholder(part: Part) -> str:
    return f"<{str(part.get('type')).removeprefix('input_').removesuffix('_url')}>"


def _text(text: str) -> Part:
    return {"type": "text", "text": text}
