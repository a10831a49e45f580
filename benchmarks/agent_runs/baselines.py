"""Two usual ways to keep an agent's prompt within a limit. Both always keep the newest user message and step."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from service.conversation.messages import Message

KEPT_RESULTS = 3
"""The newest results that masking leaves, as LangChain's and Anthropic's context editing do."""
MASK = "[cleared]"
_MASK_TOKENS = 8


class Run(NamedTuple):
    """A recorded run, without its system prompt."""

    messages: list[Message]
    tokens: list[int]
    calls: list[tuple[int, int]]
    """For each call to the model: how many messages precede it, and the tokens that they may take."""


def sliding_window(run: Run) -> Iterator[list[Message]]:
    """The newest whole steps that fit."""
    for end, limit in run.calls:
        yield _from(run.messages[:end], _first_fitting(run.messages[:end], run.tokens, limit, 0))


def batched_masking(run: Run) -> Iterator[list[Message]]:
    """At the limit, all results but the newest are masked for good; the oldest steps go until a quarter is free."""
    messages, tokens, start = list(run.messages), list(run.tokens), 0
    for end, limit in run.calls:
        if _first_fitting(messages[:end], tokens, limit, start) > start:
            for at in [at for at in range(end) if messages[at]["role"] == "tool"][:-KEPT_RESULTS]:
                messages[at], tokens[at] = messages[at] | {"content": MASK}, _MASK_TOKENS
            start = _first_fitting(messages[:end], tokens, limit * 3 // 4, start)
        yield _from(messages[:end], start)


def last_user_message(messages: Sequence[Message]) -> int:
    return max((at for at, each in enumerate(messages) if each["role"] == "user"), default=0)


def _first_fitting(messages: Sequence[Message], tokens: Sequence[int], limit: int, earliest: int) -> int:
    task = last_user_message(messages)
    starts = [at for at in range(earliest, len(messages)) if messages[at]["role"] != "tool"]
    fitting = (at for at in starts if sum(tokens[at : len(messages)]) + (tokens[task] if at > task else 0) <= limit)
    return next(fitting, starts[-1])


def _from(messages: list[Message], start: int) -> list[Message]:
    task = last_user_message(messages)
    return [messages[task]] * (start > task) + messages[start:]
