"""A reply's reasoning as an item, and back.

The item's `encrypted_content` holds all that a provider needs to see again, signatures included, so a client that
stores nothing carries it. It is encoded and not encrypted: Chat Completions shows the same fields in the clear.
"""

import base64
from typing import Any

import orjson
from pydantic import BaseModel

from service.context.tool_calls import CALL_EXTRAS
from service.conversation.messages import PRIVATE_FIELD, Message

_PREFIX = "longtalk1:"
_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")


class _State(BaseModel):
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    call_extras: dict[str, Any] | None = None


def reasoning_text(message: Message) -> str:
    """The readable part, of a message or a delta."""
    text = message.get("reasoning_content") or message.get("reasoning")
    return text if isinstance(text, str) else ""


def reasoning_state(message: Message) -> dict[str, Any]:
    """All of a message that its reasoning item stands for; empty if it has none."""
    state = {name: message[name] for name in _FIELDS if message.get(name)}
    extras = {
        call["id"]: call["extra_content"] for call in message.get("tool_calls") or () if call.get("extra_content")
    }
    extras = extras or message.get(PRIVATE_FIELD, {}).get(CALL_EXTRAS)
    return state | {CALL_EXTRAS: extras} if extras else state


def reasoning_item(item_id: str, state: dict[str, Any], text: str) -> dict[str, Any]:
    encoded = _PREFIX + base64.urlsafe_b64encode(orjson.dumps(state)).decode()
    summary = [summary_part(text)] if text else []
    return {"id": item_id, "type": "reasoning", "summary": summary, "encrypted_content": encoded}


def summary_part(text: str) -> dict[str, str]:
    return {"type": "summary_text", "text": text}


def reasoning_fields(encrypted_content: str | None, text: str) -> Message:
    """The message fields that an item stands for. One that was made elsewhere gives only its text."""
    if not (encrypted_content or "").startswith(_PREFIX):
        return {"reasoning_content": text} if text else {}
    try:
        state = _State.model_validate_json(base64.urlsafe_b64decode((encrypted_content or "")[len(_PREFIX) :]))
    except ValueError:
        raise ValueError("`encrypted_content` is damaged; send it back as it was received") from None
    fields = state.model_dump(include=set(_FIELDS), exclude_none=True)
    return fields | {PRIVATE_FIELD: {CALL_EXTRAS: state.call_extras}} if state.call_extras else fields
