"""Folds the oldest steps of a tool loop into a record, seldom and in large batches.

A fold breaks the provider's prefix cache, so it must stay in one place for many steps. Nothing is stored for that.
Marks are laid along the log at every multiple of the batch size, counted in tokens from its start, and the prompt
keeps the steps from the oldest mark that fits. Every replica finds the same marks from the newest messages alone.
"""

from dataclasses import field

from service.context.clipping import MIN_CLIP_TOKENS, clip_largest, tokens_of
from service.context.open_turn import OpenTurn
from service.context.pairing import pair
from service.context.step_records import StepRecord, record_steps
from service.context.window import STEP_ROLES, ClipRules, Window, index_from, last_index_of
from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage
from service.tokens.counter import TokenCounter

_RECORD_SHARE = 4
"""A record may take one part in this many of its room."""
_MIN_RECORD_TOKENS = 64
"""Its mark and a few identifiers."""
_MAX_RECORD_TOKENS = 6000
"""About 150 steps with their identifiers. Older ones are left to the summary, recall and the history tool."""
_SMALL_RECORD_TOKENS = 512
"""Some sixty identifiers. A small history gives up to a third of its room for that many."""
_TOKENS_WORTH_RECORDING = 100
"""Of one message: its line and a dozen identifiers."""
_TOKENS_PER_RECORDED_MESSAGE = 12
"""The shortest line takes about twice this, for a call and its result. It bounds how many messages a record reads."""
_MIN_RECORDED_MESSAGES = 64
"""Even a small record reads this far back, for identifiers."""


@frozen
class FoldedLoop:
    """The steps of the open turn before its newest, as a prompt holds them."""

    record: StepRecord | None = None
    steps: list[StoredMessage] = field(default_factory=list)
    orphans: list[int] = field(default_factory=list)
    folded_through: int = 0
    """The seq before the steps that stay; 0 if all do."""

    @property
    def tokens(self) -> int:
        return tokens_of(self.steps) + (self.record.tokens if self.record else 0)


def record_cap(room: int) -> int:
    return min(max(steady(room // _RECORD_SHARE), _MIN_RECORD_TOKENS), _MAX_RECORD_TOKENS, room)


def history_record_cap(steps: list[StoredMessage], history: int) -> int:
    """The room that earlier turns give up to a record of about these `steps`: a power of two, so that it lasts."""
    wanted = sum([min(each.tokens, _TOKENS_WORTH_RECORDING) for each in steps]) + _MIN_RECORD_TOKENS
    return min(1 << wanted.bit_length(), max(record_cap(history), min(steady(history // 3), _SMALL_RECORD_TOKENS)))


def messages_recorded(cap: int) -> int:
    """How many messages a record of `cap` tokens is made from, at most."""
    return max(cap // _TOKENS_PER_RECORDED_MESSAGE, _MIN_RECORDED_MESSAGES)


def steady(tokens: int) -> int:
    """Rounded down by less than an eighth, so that it stays the same while a room wavers."""
    unit = 1 << max(tokens.bit_length() - 4, 0)
    return tokens // unit * unit


def whole_loop(turn: OpenTurn, room: int, counter: TokenCounter) -> FoldedLoop | None:
    """The loop's earlier steps as they are, if they fit `room`."""
    if tokens_of(turn.steps) > room:
        return None
    steps, orphans = pair(turn.steps, counter)
    return FoldedLoop(None, steps, orphans) if tokens_of(steps) <= room else None


def fold_loop(turn: OpenTurn, room: int, newest: int, rules: ClipRules) -> FoldedLoop:
    """The loop's earlier steps, within `room` beside a newest step of `newest` tokens."""
    steps, cap = turn.steps, record_cap(room)
    start, kept = _kept_steps(turn, room - cap, newest, rules)
    orphans = pair(steps[start:], rules.counter)[1]
    if not start:
        return FoldedLoop(None, kept, orphans)
    folded = steps[_reach(steps, start, cap) : start]
    loop_start = turn.asked[-1].seq + 1 if turn.asked else 1
    omitted_from = loop_start if loop_start < folded[0].seq else None
    record = record_steps(folded, omitted_from, min(cap, room - newest), rules.counter)
    return FoldedLoop(record, kept, orphans, folded[-1].seq)


def folded_through(turn: OpenTurn, room: int, newest: int, rules: ClipRules) -> int:
    """Where `fold_loop` would fold, without the work of a record."""
    start, _ = _kept_steps(turn, room - record_cap(room), newest, rules)
    return turn.steps[start - 1].seq if start else 0


def steps_left_out(before: list[StoredMessage], window: Window, cap: int) -> list[StoredMessage]:
    """The newest calls and results of earlier turns that `window` does not hold, as many as a record of `cap` reads."""
    if window.gap:
        end = index_from(before, window.gap[-1][1] + 1)
    else:
        end = index_from(before, window.messages[0].seq) if window.messages else len(before)
    start = _reach(before, end, cap)
    if start == 0 and before and before[0].seq > 1:
        # The loaded messages begin later on every turn. A record that began with them would change as often.
        start = index_from(before, -(-before[0].seq // _MIN_RECORDED_MESSAGES) * _MIN_RECORDED_MESSAGES)
    return [each for each in before[start:end] if each.is_step]


def _reach(messages: list[StoredMessage], end: int, cap: int) -> int:
    """The index at which the record of the messages before `end` starts."""
    start = max(end - messages_recorded(cap), 0)
    while start < end and messages[start].role not in STEP_ROLES:
        start += 1
    return start if start < end else last_index_of(messages, end - 1, STEP_ROLES)


def _kept_steps(turn: OpenTurn, room: int, newest: int, rules: ClipRules) -> tuple[int, list[StoredMessage]]:
    """The steps from the oldest one that fits and holds a mark, and that one's index.

    A step too large for the slack between marks counts as a mark at its end, so that there always is one that fits.
    """
    batch = max(steady(room * 2 // 3), 1)
    start = end = len(turn.steps)
    position, left = turn.newest_position, room - newest
    fitting: list[tuple[int, list[StoredMessage]]] = []
    while end > 0:
        index = last_index_of(turn.steps, end - 1, STEP_ROLES)
        size, step = tokens_of(turn.steps[index:end]), _as_kept(turn.steps[index:end], room, rules)
        if size >= room - batch:
            start = end
        if (left := left - tokens_of(step)) < 0:
            break
        if index == 0 or (position - size) // batch != position // batch:
            start = index
        fitting.append((index, step))
        position, end = position - size, index
    return start, [message for index, step in reversed(fitting) if index >= start for message in step]


def _as_kept(step: list[StoredMessage], room: int, rules: ClipRules) -> list[StoredMessage]:
    """A step that could never fit `room` is clipped to half of it, so that it does not push out all before it."""
    step, _ = pair(step, rules.counter)
    if tokens_of(step) <= room:
        return step
    movable = {each.seq for each in step} - rules.prepaid.keys()
    return clip_largest(step, movable, steady(room // 2), MIN_CLIP_TOKENS, rules.counter) or step
