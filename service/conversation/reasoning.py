"""A model's reasoning, as an assistant message holds it.

`reasoning_content` (or `reasoning`) is text for people. `reasoning_details` lists the signed or encrypted blocks that a
provider wants back, each with the `format` of the API that can read it. Those are billed again whenever they are sent,
and only a tool loop needs them, so they are sent and counted only on a message that makes calls.
"""

from service.conversation.messages import Message, makes_calls

REASONING_TEXT_FIELDS = ("reasoning_content", "reasoning")
REASONING_FIELDS = frozenset({*REASONING_TEXT_FIELDS, "reasoning_details"})


def replays_reasoning(message: Message) -> bool:
    return makes_calls(message) or not message.get("reasoning_details")


def without_reasoning(message: Message) -> Message:
    return {field: value for field, value in message.items() if field not in REASONING_FIELDS}
