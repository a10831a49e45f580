"""A message's content as a list of parts, whichever of its shapes it was stored in."""

from typing import Any

from service.conversation.messages import RESULT_ROLES, Message, calls_of, text_of

Part = dict[str, Any]

CACHE_MARK: Any = object()
"""A key on a message that ends a prefix to cache, which no client can forge. Each adapter turns it into a marker."""

_SAYS_SOMETHING = frozenset({"tool_calls", "function_call", "audio"})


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


def is_blank(message: Message) -> bool:
    if message["role"] in RESULT_ROLES or not _SAYS_SOMETHING.isdisjoint(message):
        return False
    return not any(part.get("text", "…").strip() for part in parts_of(message))


def texts_of(messages: list[Message]) -> list[str]:
    """All that they say: their words, then their calls' arguments."""
    return [*map(text_of, messages), *(call.arguments for message in messages for call in calls_of(message))]
