"""The parts of one session's log that a process holds. No I/O."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import field, replace
from itertools import accumulate, chain
from typing import TypeVar

from service.context.ranges import Ranges, union
from service.context.window import index_from
from service.conversation.frozen import frozen
from service.conversation.messages import RESULT_ROLES, StoredMessage, bytes_in_memory

T = TypeVar("T")

_USER, _RESULT, _OTHER = "ur-"
_LETTERS = {"user": _USER} | dict.fromkeys(RESULT_ROLES, _RESULT)
_MAX_RESULT_WEIGHT = 1000
"""Tokens that a tool result counts for at most, since the builder may clip a large one and reach past it."""
_VIEW_BYTES, _MESSAGE_BYTES = 1200, 240
"""What their objects take beside the messages' bodies."""


@frozen
class LogView:
    """It holds every message within `ranges`. Between two ranges lies only the middle of a tool loop.

    `roles`, `weights` and `sizes` run parallel to `messages`, so that a turn can search and add them without a loop.
    """

    epoch: int
    counter: str
    ranges: Ranges
    """One may be empty: `[1, 0]` says that no user message comes before the next."""
    messages: list[StoredMessage] = field(default_factory=list)
    roles: str = ""
    """A letter for each: `_USER`, `_RESULT` or `_OTHER`."""
    weights: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    pinned: dict[int, StoredMessage] = field(default_factory=dict)

    @property
    def last_seq(self) -> int:
        return self.ranges[-1][1]

    @property
    def unread(self) -> Ranges:
        """The middles of loops that it does not hold."""
        return [[older[1] + 1, newer[0] - 1] for older, newer in zip(self.ranges, self.ranges[1:], strict=False)]

    def nbytes(self) -> int:
        return _VIEW_BYTES + sum(self.sizes) + sum(map(_size, self.pinned.values()))

    def result_tokens(self) -> int:
        if _RESULT not in self.roles:
            return 0
        return sum([each.tokens for each, role in zip(self.messages, self.roles, strict=True) if role == _RESULT])

    def with_range(self, first: int, last: int, messages: Sequence[StoredMessage]) -> "LogView":
        """With `messages` as all that the log has from `first` to `last`."""
        start, end = index_from(self.messages, first), index_from(self.messages, last + 1)

        def spliced(held: list[T], new: Sequence[T]) -> list[T]:
            copy = held.copy()
            copy[start:end] = new
            return copy

        return LogView(
            self.epoch,
            self.counter,
            union([*self.ranges, [first, last]]),
            spliced(self.messages, messages),
            self.roles[:start] + "".join([_LETTERS.get(each.role, _OTHER) for each in messages]) + self.roles[end:],
            spliced(self.weights, [_weight(each) for each in messages]),
            spliced(self.sizes, [_size(each) for each in messages]),
            self.pinned,
        )

    def only(self, ranges: Ranges) -> "LogView":
        if ranges == self.ranges:
            return self
        slices = [
            slice(index_from(self.messages, first), index_from(self.messages, last + 1)) for first, last in ranges
        ]

        def kept(held: list[T]) -> list[T]:
            return held[slices[0]] if len(slices) == 1 else list(chain.from_iterable(held[each] for each in slices))

        roles = "".join([self.roles[each] for each in slices])
        columns = (kept(self.messages), roles, kept(self.weights), kept(self.sizes))
        return LogView(self.epoch, self.counter, ranges, *columns, self.pinned)

    def recounted(self, counter: str, messages: list[StoredMessage]) -> "LogView":
        return replace(
            self, counter=counter, messages=messages, weights=[_weight(each) for each in messages], pinned={}
        )

    def held_from(self, seq: int) -> int:
        """The first seq from which it holds every message through `seq`."""
        return next(first for first, last in self.ranges if first - 1 <= seq <= last)

    def start_for(self, last: int, tokens: int, steps: int) -> int | None:
        """The seq from which the messages through `last` fill `tokens`; None if it does not hold that many.

        Where tools were used, `steps` more messages are wanted, for the record of folded steps.
        """
        first = self.held_from(last)
        low, high = index_from(self.messages, first), index_from(self.messages, last + 1)
        start = high - bisect_left(list(accumulate(reversed(self.weights[low:high]), initial=0)), tokens)
        if _RESULT in self.roles[max(start, low) : high]:
            start -= steps
        if low <= start < high:
            return self.messages[start].seq
        return 1 if first == 1 else None

    def last_user_message(self, through: int) -> StoredMessage | None:
        at = self.roles.rfind(_USER, 0, index_from(self.messages, through + 1))
        return self.messages[at] if at >= 0 else None


def _weight(message: StoredMessage) -> int:
    return min(message.tokens, _MAX_RESULT_WEIGHT) if message.role in RESULT_ROLES else message.tokens


def _size(message: StoredMessage) -> int:
    return _MESSAGE_BYTES + bytes_in_memory(message.body)
