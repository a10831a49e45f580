"""Chooses the newest messages that fit a token limit, clipping old tool results before dropping any."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from itertools import accumulate
from operator import attrgetter

from service.context.clipping import MIN_CLIP_TOKENS, Clipped, clip, clip_largest, tokens_of
from service.context.ranges import Ranges
from service.conversation.frozen import frozen
from service.conversation.messages import RESULT_ROLES, StoredMessage
from service.tokens.counter import TokenCounter

EXCHANGE_ROLES = frozenset({"user"})
"""The roles that can open an exchange."""
STEP_ROLES = frozenset({"user", "assistant", "system", "developer"})
"""The roles that can open a step: any but a tool's result."""

MIN_STEADY_ROOM = 2000
"""Providers cache no prefix under about 1,000 tokens, so a smaller room than this is simply filled."""

_NEVER_FITS = 10**9
"""Tokens that the first message after an unread range counts for."""
_SEQ = attrgetter("seq")


def index_from(messages: Sequence[StoredMessage], seq: int) -> int:
    return bisect_left(messages, seq, key=_SEQ)


def last_index_of(messages: list[StoredMessage], index: int, openers: Collection[str]) -> int:
    """The last index up to `index` where one of these roles speaks; 0 if there is none."""
    while index > 0 and messages[index].role not in openers:
        index -= 1
    return max(index, 0)


@frozen
class Window:
    """The messages chosen from a run, as the prompt will hold them."""

    messages: list[StoredMessage]
    tokens: int
    """Less what pins have already paid for."""
    is_cut: bool = False
    clipped: Sequence[StoredMessage] = ()
    gap: Sequence[list[int]] = ()
    """The range of seqs, if any, that is missing between a user's message and its newest steps."""


@frozen
class ClipRules:
    """How a window may shorten its messages."""

    counter: TokenCounter
    old_result: int
    """The size that an old tool result is clipped to."""
    prepaid: Mapping[int, int]
    """Pinned seqs, with the tokens set aside for each. They are never clipped."""
    unread: Ranges = field(default_factory=list)
    """Ranges that were not loaded. No window reaches across one."""


class Run:
    """Consecutive messages, with calls and results paired. A window may start where one of `openers` speaks.

    A partial run has lost older messages already. Where it begins changes each turn, so that is no start to keep.
    """

    def __init__(
        self,
        messages: list[StoredMessage],
        openers: Collection[str],
        rules: ClipRules,
        *,
        steady: bool,
        partial: bool = False,
    ) -> None:
        self.messages = messages
        self._openers = openers
        self._rules = rules
        self._steady = steady
        self._partial = partial
        self._sizes = [each.tokens for each in messages]
        for seq, paid in rules.prepaid.items():
            index = index_from(messages, seq)
            if index < len(messages) and messages[index].seq == seq:
                self._sizes[index] = max(self._sizes[index] - paid, 0)
        for first, _ in rules.unread:
            if 0 < (index := index_from(messages, first)) < len(messages):
                self._sizes[index] = _NEVER_FITS
        self.tokens = sum(self._sizes)

    def tokens_from(self, seq: int) -> int:
        return sum(self._sizes[index_from(self.messages, seq) :])

    def last_exchange(self, room: int) -> int:
        """The size of the last exchange: with its results clipped, if only then it fits `room`."""
        start = last_index_of(self.messages, len(self.messages) - 1, EXCHANGE_ROLES)
        whole = sum(self._sizes[start:])
        if whole <= room:
            return whole
        stubs = self._stubs(room)
        return whole - sum(self._sizes[index] - stub.tokens for index, stub in stubs.items() if index >= start)

    def fit(self, room: int) -> Window:
        """Old tool output is clipped first; only then do the oldest messages go."""
        slack = room // 4 if self._steady and room >= MIN_STEADY_ROOM else 0
        enough = room - slack if self._partial else room
        if self.tokens <= enough:
            return Window(self.messages, self.tokens, self._partial)
        stubs = self._stubs(room) if self.tokens > room else {}
        sizes = self._sizes.copy()
        for index, stub in stubs.items():
            sizes[index] = stub.tokens
        newest = list(accumulate(reversed(sizes), initial=0))
        if newest[-1] <= enough:
            start, stubs = 0, self._needed(stubs, room - newest[-1], slack)
        else:
            start = self._start(newest, room, slack)
        messages, tokens = self.messages[start:], sum(self._sizes[start:])
        stubs = {index: stub for index, stub in reversed(stubs.items()) if index >= start}
        for index, stub in stubs.items():
            messages[index - start] = stub
            tokens -= self._sizes[index] - stub.tokens
        return Window(messages, tokens, start > 0 or self._partial, list(stubs.values()))

    def abridged(self, room: int) -> Window:
        """What fits of a last exchange that is too large: its user message and last step, then earlier steps."""
        messages = self.messages
        start = last_index_of(messages, len(messages) - 1, EXCHANGE_ROLES)
        first_step = start + (messages[start].role == "user")
        last_step = max(last_index_of(messages, len(messages) - 1, {"assistant"}), first_step)
        asked, newest = messages[start:first_step], messages[last_step:]
        ends = self._squeezed(asked + newest, room)
        if ends is None:
            asked, first_step, ends = [], last_step, self._squeezed(newest, room)
        if not ends:
            return Window([], 0, True)
        tokens = self._part(ends).tokens
        steps = self._part(messages[first_step:last_step]).fit(room - tokens)
        kept = ends[: len(asked)] + steps.messages + ends[len(asked) :]
        has_gap = asked and len(kept) > 1 and kept[1].seq > kept[0].seq + 1
        gap = [[kept[0].seq + 1, kept[1].seq - 1]] if has_gap else []
        clipped = [each for each in kept if isinstance(each, Clipped)]
        return Window(kept, tokens + steps.tokens, True, clipped, gap)

    def _part(self, messages: list[StoredMessage]) -> "Run":
        return Run(messages, STEP_ROLES, replace(self._rules, unread=[]), steady=False)

    def _squeezed(self, messages: list[StoredMessage], room: int) -> list[StoredMessage] | None:
        excess = self._part(messages).tokens - room
        if excess <= 0:
            return messages
        movable = {each.seq for each in messages} - self._rules.prepaid.keys()
        return clip_largest(messages, movable, tokens_of(messages) - excess, MIN_CLIP_TOKENS, self._rules.counter)

    def _stubs(self, room: int) -> dict[int, StoredMessage]:
        """Clipped tool results by index, newest first, as far back as `room` could reach."""
        cap, stubs = self._rules.old_result, {}
        index = len(self._sizes)
        for size in reversed(self._sizes):
            index -= 1
            room -= size
            if cap < size < _NEVER_FITS:
                message = self.messages[index]
                if message.role in RESULT_ROLES and message.seq not in self._rules.prepaid:
                    stubs[index] = clip(message, cap, self._rules.counter)
                    room += size - stubs[index].tokens
            if room < 0:
                break
        return stubs

    def _needed(self, stubs: dict[int, StoredMessage], spare: int, slack: int) -> dict[int, StoredMessage]:
        """The oldest stubs, where `spare` tokens can make the newer results whole again."""
        latest = earliest = 0
        for index, stub in stubs.items():
            earliest = stub.seq
            if spare > slack or not latest:
                latest = stub.seq
            spare -= self._sizes[index] - stub.tokens
            if spare < 0:
                break
        through = roundest(earliest, latest)
        return {index: stub for index, stub in stubs.items() if stub.seq <= through}

    def _start(self, newest: list[int], room: int, slack: int) -> int:
        """`newest[n]` is the size of the last n messages. Up to `slack` is left unused for a start that will last."""
        messages = self.messages
        earliest = len(messages) + 1 - bisect_right(newest, room)
        if slack:
            latest = last_index_of(messages, len(messages) - bisect_left(newest, room - slack), self._openers)
            if latest > earliest:
                earliest = index_from(messages, roundest(messages[earliest].seq, messages[latest].seq))
        while earliest < len(messages) and messages[earliest].role not in self._openers:
            earliest += 1
        return earliest


def roundest(low: int, high: int) -> int:
    """The number in this range that ends in most binary zeros. It stays the same while the range slides over it."""
    shift = ((low - 1) ^ high).bit_length() - 1
    return high >> shift << shift
