"""The identifier score: whether a prompt held the names, paths and codes that the recorded next call went on to use.

It needs no labels. It says what the model could see, not whether it would have solved its task.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from service.conversation.messages import Message, calls_of, text_of

# The measure's own rule, which is narrower than the one that folding keeps identifiers by, and shares no code with it.
_RUN = re.compile(r"[A-Za-z0-9_./-]{6,}")
_IS_IDENTIFIER = re.compile(r"[0-9_/]|.[A-Z]").search


def carried_over(replies: Sequence[Message], earlier: Sequence[str], always_shown: str) -> frozenset[str]:
    """The identifiers that the calls in `replies` take from the `earlier` texts, less those in `always_shown`."""
    used = {run for reply in replies for text in _argument_texts(reply) for run in _RUN.findall(text)}
    return frozenset(
        name
        for name in used
        if _IS_IDENTIFIER(name) and name not in always_shown and any(name in text for text in reversed(earlier))
    )


def holds_all(identifiers: Iterable[str], prompt: Sequence[Message]) -> bool:
    text = "\n".join(map(searched_text, prompt))
    return all(name in text for name in identifiers)


def searched_text(message: Message) -> str:
    return "\n".join([text_of(message), *_argument_texts(message)])


def _argument_texts(message: Message) -> Iterator[str]:
    """The keys and values of its calls' arguments, without JSON's escapes."""
    for call in calls_of(message):
        try:
            yield from _texts(orjson.loads(call.arguments))
        except (ValueError, RecursionError):
            yield call.arguments


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _texts(each)
    else:
        yield str(value)
