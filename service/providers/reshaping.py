"""Ways to merge and retell messages, for an API or a template that lacks a role or a field, or insists on an order."""

from itertools import groupby

from service.conversation.messages import INSTRUCTION_ROLES, Message, calls_of
from service.providers.parts import CACHE_MARK, Part, is_blank, parts_of, text_part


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
