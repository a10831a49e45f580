"""The best prompt within a budget: values in, messages and a report out.

Whatever the inputs, a prompt that is returned
- is within its budget, and carries no more from earlier turns than the cap on history, but for manual pins and
  what the caller has sent with this call;
- holds the open turn's user message and newest step, and every manual pin;
- has each call followed by all its results, and no tool result without its call;
- keeps the order of the log, and holds no message twice, though recall may give all of one that is kept in part;
- is the same for the same inputs.

Room is given out in this order: the system prompt and manual pins, the user's message, background, the newest step,
the profile, automatic pins, the loop's earlier steps, the past. A long loop leaves the past up to half of the room.
"""

from service.context.budget import Budget
from service.context.clipping import MIN_CLIP_TOKENS, Counted, overhead_beside, tokens_of
from service.context.folding import (
    FoldedLoop,
    fold_loop,
    folded_through,
    history_record_cap,
    record_cap,
    steady,
    steps_left_out,
    whole_loop,
)
from service.context.history import HistoryPacker, PackedHistory
from service.context.layout import background_part, pinned_part, preference_part
from service.context.open_turn import fit_required, open_turn
from service.context.report import PromptContents, assemble
from service.context.shares import plan_shares
from service.context.step_records import StepRecord, record_steps
from service.context.values import Prompt, PromptInputs
from service.context.window import ClipRules
from service.conversation.errors import OverBudget
from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage
from service.conversation.prompt_parts import ProfilePart, join_parts
from service.tokens.counter import TokenCounter

_MIN_STEP_TOKENS = 4 * MIN_CLIP_TOKENS
"""A call and its result, each clipped but still readable."""
_LOOP_MEMORY_PART = 8
"""A folded loop leaves one part in this many of its room for the summary and recall of its own steps."""
_HISTORY_STAGES = 4
"""History gives way to a growing loop in this many stages, since each one breaks the provider's prefix cache."""


def build(inputs: PromptInputs, counter: TokenCounter) -> Prompt:
    builder = _Builder(inputs, counter)
    margin = 0
    while True:
        budget = inputs.budget.stretched(builder.min_tokens + margin)
        chosen = builder.select(budget, margin)
        parts, report = assemble(chosen, inputs, builder.turn, budget, builder.overhead)
        messages, part_ends = join_parts({name: [each.body for each in part] for name, part in parts.items()})
        tokens = summed = report["prompt_tokens"]
        if not counter.additive:
            tokens = counter.prompt(messages, inputs.params)
        elif inputs.params and messages and messages[0]["role"] in ("system", "developer"):
            tokens += overhead_beside(messages[0], inputs.params, counter) - builder.overhead
        if tokens <= budget.prompt:
            report["tokens"]["overhead"] += tokens - summed
            report["full_history_tokens"] += tokens - summed
            report |= {"prompt_tokens": tokens, "exact": counter.exact}
            return Prompt(messages, tokens, builder.standing, report, budget, part_ends, builder.min_tokens)
        margin = max(tokens - summed, margin + margin // 2 + 1)


def loop_folded_through(inputs: PromptInputs, counter: TokenCounter) -> int:
    """The last step of the open turn that its prompt will fold; 0 if none.

    It does not depend on the summary or on recall, so those can be chosen to change only when it does.
    """
    builder = _Builder(inputs, counter)
    room = builder.required(inputs.budget.stretched(builder.min_tokens), 0)
    if not builder.turn.steps or builder.whole_loop(room):
        return 0
    return folded_through(builder.turn, room.loop - builder.for_past(room, is_folded=True), room.newest, room.rules)


@frozen
class _Room:
    """What a prompt must hold, and the room that this leaves."""

    background: Counted | None
    required: list[StoredMessage]
    """The user's message and the newest step."""
    profile: ProfilePart | None
    pins: dict[int, Counted]
    rules: ClipRules
    history: int
    """The cap on history, less the pins."""
    free: int
    newest: int
    """The tokens of the newest step."""

    @property
    def loop(self) -> int:
        """For the loop and the past together. Unlike `free`, it is the same from step to step."""
        return self.free + self.newest


class _Builder:
    def __init__(self, inputs: PromptInputs, counter: TokenCounter) -> None:
        self._inputs, self._counter = inputs, counter
        self.turn = open_turn(inputs, counter)
        self.overhead = counter.overhead(inputs.params)
        self._system = 0 if inputs.strategy == "tail" else inputs.system_tokens
        self._summarises = inputs.strategy in ("summary", "memory")
        self._shown = {each.seq for each in self.turn.asked + self.turn.newest}
        self._manual = {
            message.seq: pinned_part(message, counter)
            for pin, message in inputs.pinned
            if pin.reason == "manual" and message.seq not in self._shown
        }
        self._fixed = self.overhead + self._system + _total(self._manual)
        self._asked, self._newest = tokens_of(self.turn.asked), tokens_of(self.turn.newest)
        self.min_tokens = self._fixed + self._asked + min(self._newest, _MIN_STEP_TOKENS)
        """The smallest prompt that can be sent. The reply's reserve shrinks to make room for it."""
        budget = inputs.budget
        room = min(budget.history - _total(self._manual), budget.prompt - self._fixed)
        self.standing_room = max(room - (inputs.profile.tokens if inputs.profile else 0), 0)
        """The room for history beside a turn of no size. Unlike the real room, it is the same from turn to turn."""
        self.standing = plan_shares(inputs.strategy, self.standing_room)

    def select(self, budget: Budget, margin: int) -> PromptContents:
        """`margin` is kept free for what a chat template adds beyond the sum of its messages."""
        inputs, turn = self._inputs, self.turn
        room = self.required(budget, margin)
        asked, newest = room.required[: len(turn.asked)], room.required[len(turn.asked) :]
        loop = self.whole_loop(room) if turn.steps else FoldedLoop()
        if loop is None:
            for_past = self.for_past(room, is_folded=True)
            loop = fold_loop(turn, room.loop - for_past, room.newest, room.rules)
            history = free = min(for_past, room.free - loop.tokens)
        else:
            free = room.free - loop.tokens
            history = self._history_beside_loop(room, free) if newest else free
        past, record = self._past(room, min(room.history, history), free, loop.folded_through)

        keeps_system = inputs.strategy != "tail" or (
            not (loop.folded_through or past.window.is_cut)
            and inputs.system_tokens <= room.free - loop.tokens - past.window.tokens
        )
        shown = {message.seq: Counted(message.body, 0) for _, message in inputs.pinned if message.seq in self._shown}
        system = Counted(inputs.system, inputs.system_tokens) if inputs.system and keeps_system else None
        return PromptContents(
            system, room.profile, room.pins | shown, past, record, room.background, asked, loop, newest
        )

    def required(self, budget: Budget, margin: int) -> _Room:
        free = budget.prompt - margin - self._fixed
        background = self._background(free - self._asked)
        free -= background.tokens if background else 0
        if (required := self._required(free)) is None:
            raise self._refusal(budget, margin)
        free -= tokens_of(required)
        profile = self._inputs.profile
        if profile and profile.tokens > min(free, budget.history - _total(self._manual)):
            profile = None
        profile_tokens = profile.tokens if profile else 0
        free -= profile_tokens
        automatic = self._automatic_pins(free)
        pins = self._manual | automatic
        prepaid = {seq: part.tokens for seq, part in pins.items()}
        rules = ClipRules(self._counter, _old_result_tokens(budget), prepaid, self._inputs.unread)
        history = max(budget.history - _total(pins) - profile_tokens, 0)
        newest = tokens_of(required[len(self.turn.asked) :])
        return _Room(background, required, profile, pins, rules, history, free - _total(automatic), newest)

    def whole_loop(self, room: _Room) -> FoldedLoop | None:
        return whole_loop(self.turn, room.free - self.for_past(room, is_folded=False), self._counter)

    def for_past(self, room: _Room, *, is_folded: bool) -> int:
        """The room that a loop leaves to all that stands before it."""
        wanted = tokens_of(self.turn.before)
        if is_folded and self._summarises:
            wanted += steady(room.loop // _LOOP_MEMORY_PART)
        is_capped = not self._inputs.keep_unsummarised and self.turn.new_seq >= self.turn.first_seq
        return min(wanted, room.history if is_capped else wanted, steady(room.loop // 2), room.free)

    def _history_beside_loop(self, room: _Room, free: int) -> int:
        """The largest of a few fixed sizes that fits `free`."""
        stage, least = max(steady(room.loop // _HISTORY_STAGES), 1), self.for_past(room, is_folded=False)
        sizes = (room.history, tokens_of(self.turn.before), self.for_past(room, is_folded=True), free - free % stage)
        return max([min(least, free), *(size for size in sizes if size <= free)])

    def _past(
        self, room: _Room, history: int, free: int, steps_through: int
    ) -> tuple[PackedHistory, StepRecord | None]:
        """Earlier turns within `history`, and the record of their tool steps that do not fit."""
        packer = HistoryPacker(self._inputs, self.turn, room.rules, self.standing)
        past = packer.pack(history, free, steps_through)
        steps = steps_left_out(self.turn.before, past.window, record_cap(history)) if self._summarises else []
        if not steps or 2 * (cap := history_record_cap(steps, history)) > history:
            return past, None
        smaller = packer.pack(history - cap, free - cap, steps_through)
        steps = steps_left_out(self.turn.before, smaller.window, cap)
        gap = smaller.window.gap
        omitted_from = gap[0][0] if steps and gap and gap[0][0] < steps[0].seq else None
        record = record_steps(steps, omitted_from, cap, self._counter) if steps else None
        return (smaller, record) if record else (past, None)

    def _background(self, free: int) -> Counted | None:
        if not (text := self._inputs.background):
            return None
        room = free - min(self._newest, max(free // 2, _MIN_STEP_TOKENS))
        whole = background_part(text, None, self._counter)
        if whole.tokens <= room:
            return whole
        room -= min(room // 4, tokens_of(self.turn.before))
        if room < MIN_CLIP_TOKENS:
            return None
        clipped = background_part(text, room, self._counter)
        return clipped if clipped.tokens <= room else None

    def _required(self, free: int) -> list[StoredMessage] | None:
        turn, loop_room = self.turn, free - self._asked
        if self._newest > loop_room >= 2 * _MIN_STEP_TOKENS:  # clipped in any case, so it need not take everything
            for_others = min(loop_room // 4, tokens_of(turn.before) + tokens_of(turn.steps))
            if kept := fit_required(turn, free - for_others, self._counter):
                return kept
        return fit_required(turn, free, self._counter)

    def _automatic_pins(self, free: int) -> dict[int, Counted]:
        """Preferences before keywords and newer before older, within a quarter of the room for history."""
        room = min(max(self.standing_room // 4, 2 * MIN_CLIP_TOKENS), self.standing_room, free)
        chosen: dict[int, Counted] = {}
        for pin, message in sorted(
            self._inputs.pinned, key=lambda each: (each[0].reason != "preference", -each[0].seq)
        ):
            if message.seq in self._manual or message.seq in chosen or message.seq in self._shown:
                continue
            if message.tokens <= room:
                part = pinned_part(message, self._counter)
            elif pin.reason == "preference":
                part = preference_part(message, self._counter)
            else:
                continue
            if part.tokens <= room and part.body.get("content"):
                chosen[message.seq] = part
                room -= part.tokens
        return chosen

    def _refusal(self, budget: Budget, margin: int) -> OverBudget:
        pinned = _total(self._manual)
        parts = {
            "the system prompt": self._system,
            "pinned messages": pinned,
            "the new turn": self._asked + self._newest,
            "tools and framing": self.overhead + margin,
        }
        needed = sum(parts.values())
        budget = budget.stretched(needed)
        listed = ", ".join(f"{name} {tokens}" for name, tokens in parts.items() if tokens)
        remedy = (
            "Unpin a message" if needed - pinned <= budget.prompt else f"Shorten {max(parts, key=parts.__getitem__)}"
        )
        if budget.prompt + budget.reserve < budget.window:
            other = "raise context.max_prompt_tokens if it is set"
        else:
            other = "use a model with a larger window" if self._inputs.budget.spare else "keep less room for the reply"
        return OverBudget(
            f"The prompt needs {needed} tokens ({listed}) but may have {budget.prompt}; the model's window is "
            f"{budget.window}, with {budget.reserve} kept for the reply. {remedy}, or {other}."
        )


def _old_result_tokens(budget: Budget) -> int:
    """The cap on an old tool result: a power of two, so that it stays the same while the room wavers."""
    room = min(budget.history or budget.window, budget.window if budget.spare else budget.prompt)
    return min(max(1 << (room // 32).bit_length(), 48), 256)


def _total(parts: dict[int, Counted]) -> int:
    return sum([each.tokens for each in parts.values()])
