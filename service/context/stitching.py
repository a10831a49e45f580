"""The exact count of a line that quotes a message, from the count that was stored with the message.

OpenAI's tokenizers cut a text at known places before they look anything up. Between its first and last such seam, a
text costs the same wherever it stands, so only the few characters at its ends have to be counted again.
"""

import re
from functools import lru_cache

from service.conversation.messages import StoredMessage
from service.tokens.counter import TokenCounter
from service.tokens.openai import OpenAICounter

_SEAM = r"(?:\S(?= )|[^\W_](?=[.,!?，。！？、]))"
_TO_FIRST_SEAM = re.compile(rf".*?{_SEAM}", re.DOTALL).match
_TO_LAST_SEAM = re.compile(rf".*{_SEAM}", re.DOTALL).match
_SHORT = 40
"""Characters. Ends up to this long recur, so their counts are cached."""


def has_seams(counter: TokenCounter) -> bool:
    """If so, the counts of lines add up, unless one starts with white space or a slash."""
    return isinstance(counter, OpenAICounter)


def line_tokens(label: str, text: str, whole_of: StoredMessage | None, counter: TokenCounter) -> tuple[int, int]:
    """The count of `label + text` with one line break after it, and with two. `text` may be all of a message's."""
    last = _TO_LAST_SEAM(text)
    if not last:
        return counter.text(f"{label}{text}\n"), counter.text(f"{label}{text}\n\n")
    tail = text[last.end() :]
    alone, one, two = (_tail_tokens if len(tail) <= _SHORT else _tail_tokens.__wrapped__)(counter, tail)
    if (stored := whole_of and _stored_tokens(whole_of, counter)) and (first := _TO_FIRST_SEAM(text)):
        added = (_label_tokens if first.end() <= _SHORT else _label_tokens.__wrapped__)(counter, label, first[0])
        before_tail = stored + added - alone
    else:
        before_tail = counter.text(label + last[0])
    return before_tail + one, before_tail + two


@lru_cache(maxsize=1024)
def fixed_tokens(counter: TokenCounter, text: str) -> int:
    """The count of a tag or a date, of which there are few."""
    return counter.text(text)


@lru_cache(maxsize=64)
def framing_tokens(counter: TokenCounter, role: str, name: str | None = None) -> int:
    """What a message costs beside its text."""
    return counter.message({"role": role, "content": ""} | ({} if name is None else {"name": name}))


def _stored_tokens(message: StoredMessage, counter: TokenCounter) -> int | None:
    """Of the text alone, where the stored count is this counter's and covers only that, a role and a name."""
    body = message.body
    name = body.get("name")
    is_plain = len(body) == 2 + isinstance(name, str) and isinstance(body.get("content"), str)
    if is_plain and message.counter == counter.name:
        return message.tokens - framing_tokens(counter, body["role"], name)
    return None


@lru_cache(maxsize=8192)
def _label_tokens(counter: TokenCounter, label: str, head: str) -> int:
    return counter.text(label + head) - counter.text(head)


@lru_cache(maxsize=4096)
def _tail_tokens(counter: TokenCounter, tail: str) -> tuple[int, int, int]:
    return counter.text(tail), counter.text(f"{tail}\n"), counter.text(f"{tail}\n\n")
