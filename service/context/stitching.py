"""The exact count of a text that is stitched from parts, most of which were counted when they were stored.

OpenAI's tokenizers cut a text at known places before they look anything up. Between its first and last such seam, a
part costs the same wherever it stands, so only the few characters around each joint have to be counted again.
For 1,500 to 1,900 recalled tokens of English or Chinese dialogue, this takes 0.2 to 0.3 ms of CPU in place of 0.5 ms.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from service.conversation.messages import StoredMessage
from service.tokens.counter import TokenCounter
from service.tokens.openai import OpenAICounter

Part = tuple[str, StoredMessage | None]
"""Some text, and the message whose whole text it is, if any."""

_SEAM = r"(?:\S(?= )|[^\W_](?=[.,!?，。！？、]))"
_TO_FIRST_SEAM = re.compile(rf".*?{_SEAM}", re.DOTALL).match
_TO_LAST_SEAM = re.compile(rf".*{_SEAM}", re.DOTALL).match
_SHORT = 60
"""Characters. Joints up to this long recur, so their counts are cached."""


def has_seams(counter: TokenCounter) -> bool:
    return isinstance(counter, OpenAICounter)


def stitched_tokens(parts: Iterable[Part], counter: TokenCounter) -> int:
    """What `counter.text` gives for the parts joined, for a counter that `has_seams`."""

    total, joint = 0, ""
    for text, message in parts:
        tokens = message and _stored_tokens(message, counter)
        if tokens and (first := _TO_FIRST_SEAM(text)) and (last := _TO_LAST_SEAM(text)):
            head, tail = first[0], text[last.end() :]
            count = _joint_tokens if len(joint) + len(head) + len(tail) <= _SHORT else _joint_tokens.__wrapped__
            total += tokens + count(counter, joint, head, tail)
            joint = tail
        else:
            joint += text
    return total + counter.text(joint)


def _stored_tokens(message: StoredMessage, counter: TokenCounter) -> int | None:
    """Of the text alone, where the stored count is this counter's and covers only that, a role and a name."""
    body = message.body
    name = body.get("name")
    is_plain = len(body) == 2 + isinstance(name, str) and isinstance(body.get("content"), str)
    if is_plain and message.counter == counter.name:
        return message.tokens - _framing(counter, body["role"], name)
    return None


@lru_cache(maxsize=16_384)
def _joint_tokens(counter: TokenCounter, joint: str, head: str, tail: str) -> int:
    """What a joint and the head after it cost, less what the stored count has for that head and for its tail."""
    return counter.text(joint + head) - counter.text(head) - counter.text(tail)


@lru_cache(maxsize=64)
def _framing(counter: TokenCounter, role: str, name: str | None) -> int:
    return counter.message({"role": role, "content": ""} | ({} if name is None else {"name": name}))
