"""Packs earlier turns into a prompt: whole while they fit, then as kept words, summary, recent turns and recall."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from service.context.clipping import MIN_CLIP_TOKENS, Clipped, Counted, tokens_of
from service.context.fold_point import protected_start
from service.context.layout import summary_part
from service.context.open_turn import OpenTurn
from service.context.pairing import pair
from service.context.quotes import KEPT, RECALLED, Quotes, pack, rough_tokens
from service.context.shares import Demand, Shares, allot
from service.context.values import PromptInputs
from service.context.window import EXCHANGE_ROLES, STEP_ROLES, ClipRules, Run, Window, index_from, last_index_of
from service.conversation.frozen import frozen
from service.conversation.messages import Passage

_OTHER_SESSIONS_PART = 8
"""Words from the user's other sessions are history too. They may claim one part in so many of a room that this
session's own turns would fill."""
_KEPT_STEPS = 8
"""Kept words give way in so many steps, so that a room that wavers does not change them on each turn."""


@frozen
class PackedHistory:
    summary: Counted | None
    window: Window
    recalled: Quotes | None
    orphans: list[int]
    kept: Quotes | None = None


class HistoryPacker:
    def __init__(self, inputs: PromptInputs, turn: OpenTurn, rules: ClipRules, standing: Shares) -> None:
        self._inputs, self._turn, self._rules = inputs, turn, rules
        self._standing = standing
        self._summarises = inputs.strategy in ("summary", "memory")
        self._summary = inputs.summary if self._summarises else None
        self._kept, self._passages = (inputs.kept, inputs.passages) if inputs.strategy == "memory" else (None, ())
        self._half_budget = min(inputs.budget.history, inputs.budget.prompt) // 2
        self._whole_summary = summary_part(self._summary, None, rules.counter) if self._summary else None
        self._summary_tokens = self._whole_summary.tokens if self._whole_summary else 0
        is_corrected = self._summary and any(each.by_hand for each in self._summary.chapters)
        self._correction = self._whole_summary if is_corrected else None
        """What an operator wrote is not in the history, so it stands even beside all of that."""
        folded = inputs.folded_through or (self._summary.through_seq if self._summary else 0)
        self._is_folded = folded > 0
        self._run, self._orphans = self._run_after(folded)
        self._exempt = self._exempt_tokens()

    def pack(self, history: int, free: int, steps_through: int = 0) -> PackedHistory:
        """The best use of `history` tokens. What the caller has just sent may go past that, up to `free`.

        The open turn's steps through the seq `steps_through` are folded, and so may be summarised and recalled.
        """
        offered = self._outside_open_turn(steps_through)
        covers_steps = self._summary and self._turn.first_seq < self._summary.through_seq <= steps_through
        if not covers_steps and (whole := self._whole(history)):
            run, orphans = whole
            window = Window(run.messages, run.tokens)
            recall = min(rough_tokens(self._unseen(offered, window)), self._standing.recall)
            room = history - run.tokens - (self._correction.tokens if self._correction else 0)
            kept = self._kept_within(room - recall, only_foreign=True)
            recalled = self._recall(_not_in(kept, offered), window, room - (kept.tokens if kept else 0))
            return PackedHistory(self._correction, window, recalled, orphans, kept)
        return self._pack_folded(offered, history, free)

    def _pack_folded(self, offered: list[Passage], history: int, free: int) -> PackedHistory:
        run, orphans = self._run, self._orphans
        sure = self._window(run, max(history - self._standing.total + self._standing.recent, 0)) if offered else None
        unkept = _not_in(self._kept, offered)
        shares = self._allot(self._unseen(unkept, sure) if sure else [], history, free)
        summary, kept = self._summary_within(shares.summary), self._kept_within(shares.kept)
        offered = unkept if kept is self._kept else _not_in(kept, offered)
        if self._summary and not (summary or kept or self._inputs.keep_unsummarised):
            run, orphans = self._run_after(0)
        room = shares.total - (summary.tokens if summary else 0) - (kept.tokens if kept else 0)
        window = self._window(run, room - shares.recall)
        recalled = self._recall(offered, window, room - window.tokens)
        if shares.recall and (window.is_cut or window.clipped):  # Recent turns take back what recall did not need.
            window = self._window(run, room - (recalled.tokens if recalled else 0))
            if recalled and len(self._unseen(recalled.passages, window)) < len(recalled.passages):
                recalled = self._recall(offered, window, room - window.tokens)
        unused = room - window.tokens - (recalled.tokens if recalled else 0)
        if self._summary_tokens <= unused + (summary.tokens if summary else 0):
            summary = self._whole_summary
        return PackedHistory(summary, window, recalled, orphans, kept)

    def _whole(self, history: int) -> tuple[Run, list[int]] | None:
        """All the earlier turns, if they fit. A summary that the worker has prepared waits until they do not."""
        inputs, kept = self._inputs, self._kept
        if not self._summarises or (inputs.compacted and self._summary):
            return None
        opened = tokens_of(inputs.recent[index_from(inputs.recent, self._turn.first_seq) :])
        needed = inputs.history_tokens - opened - sum(self._rules.prepaid.values())
        history -= self._correction.tokens if self._correction else 0
        if needed <= history and (any(each.foreign for each in self._passages) or (kept and kept.has_foreign)):
            history -= min(history // _OTHER_SESSIONS_PART, kept.tokens if kept else history)
        if needed > history:
            return None
        run, orphans = self._unfolded
        return (run, orphans) if run.tokens <= history and not self._is_partial(0) else None

    @cached_property
    def _unfolded(self) -> tuple[Run, list[int]]:
        return self._run_after(0) if self._is_folded else (self._run, self._orphans)

    def _allot(self, unseen: list[Passage], history: int, free: int) -> Shares:
        run, kept = self._run, self._kept
        protected = self._protected(run).tokens if self._summarises else 0
        demand = Demand(
            protected=protected if 0 < protected <= self._half_budget else run.last_exchange(history),
            recent=run.tokens,
            summary=self._summary_tokens,
            kept=kept.tokens if kept else 0,
            recall=rough_tokens(unseen),
            referents=rough_tokens([each for each in unseen if each.is_referent]),
        )
        shares = allot(self._standing, history, demand)
        if self._exempt <= shares.recent:
            return shares
        if self._exempt > free:
            return replace(shares, recent=free - shares.total + shares.recent)
        summary = min(shares.summary, free - self._exempt)
        recall = min(shares.recall, free - self._exempt - summary)
        return Shares(summary, self._exempt, recall, min(shares.kept, free - self._exempt - summary - recall))

    def _protected(self, run: Run) -> Run:
        messages = run.messages[protected_start(run.messages, self._half_budget) :]
        return Run(messages, EXCHANGE_ROLES, self._rules, steady=False)

    def _window(self, run: Run, room: int) -> Window:
        window = run.fit(room)
        if window.is_cut and self._summarises and window.tokens < (protected := self._protected(run)).tokens:
            window = replace(protected.fit(room), is_cut=True)  # A steady start is not worth one of these.
        return run.abridged(room) if self._summarises and run.messages and not window.messages else window

    def _summary_within(self, room: int) -> Counted | None:
        if self._summary is None or self._summary_tokens <= room:
            return self._whole_summary
        cap = room - room % 16  # so that a room that wavers clips it in the same place
        if cap <= MIN_CLIP_TOKENS:
            return None
        clipped = summary_part(self._summary, cap, self._rules.counter)
        return clipped if clipped.tokens <= room else None

    def _kept_within(self, room: int, *, only_foreign: bool = False) -> Quotes | None:
        kept = self._kept
        if kept is None or (kept.tokens <= room and not (only_foreign and kept.own_seqs)):
            return kept
        step = self._standing.kept // _KEPT_STEPS + 1
        ranked = [each for each in kept.ranked if each.foreign or not only_foreign]
        return pack(KEPT, ranked, room - room % step, self._rules.counter)

    def _recall(self, offered: list[Passage], window: Window, room: int) -> Quotes | None:
        return pack(RECALLED, self._unseen(offered, window), room, self._rules.counter) if offered else None

    def _outside_open_turn(self, steps_through: int) -> list[Passage]:
        """The passages that neither a pin nor the open turn shows."""
        first, pinned = self._turn.first_seq, self._rules.prepaid
        asked = self._turn.asked[-1].seq if self._turn.asked else first - 1
        return [
            each
            for each in self._passages
            if each.foreign or ((each.seq < first or asked < each.seq <= steps_through) and each.seq not in pinned)
        ]

    def _unseen(self, passages: Sequence[Passage], window: Window) -> list[Passage]:
        """Those that are not in the window. Words that were clipped from it count as unseen."""
        end = self._turn.first_seq
        start = window.messages[0].seq if window.messages else end
        if not (window.gap or window.clipped):
            return [each for each in passages if each.seq < start or each.seq >= end or each.foreign]
        clipped = {each.seq: each.shown for each in window.clipped if isinstance(each, Clipped)}
        return [
            each
            for each in passages
            if each.foreign
            or not start <= (seq := each.seq) < end
            or (window.gap and any(first <= seq <= last for first, last in window.gap))
            or (seq in clipped and not any(low <= each.start and each.end <= high for low, high in clipped[seq]))
        ]

    def _is_partial(self, watermark: int) -> bool:
        """Whether messages after the watermark are missing from those that were loaded."""
        log, inputs = self._turn.before, self._inputs
        return bool(log) and log[0].seq > watermark + 1 and inputs.history_tokens > tokens_of(inputs.recent)

    def _run_after(self, watermark: int) -> tuple[Run, list[int]]:
        """The messages that a window is cut from: those past the watermark, and the protected exchanges."""
        log = self._turn.before
        by_exchange = self._inputs.strategy not in ("tail", "system_first")
        openers = EXCHANGE_ROLES if by_exchange else STEP_ROLES
        start = index_from(log, min(watermark + 1, self._turn.new_seq))
        last_exchange = last_index_of(log, len(log) - 1, EXCHANGE_ROLES)
        start = last_exchange if start >= last_exchange else last_index_of(log, start, STEP_ROLES)
        if self._summarises and not self._inputs.keep_unsummarised:
            start = min(start, protected_start(log, self._half_budget))
        partial = self._is_partial(watermark)
        if start == 0:
            first = openers if partial else STEP_ROLES  # a conversation may begin with a bot's greeting
            if self._summarises and last_exchange == 0:  # the end of one long exchange is better than nothing
                first = STEP_ROLES
            start = next((index for index, each in enumerate(log) if each.role in first), len(log))
        messages, orphans = pair(log[start:], self._rules.counter)
        return Run(messages, openers, self._rules, steady=by_exchange, partial=partial), orphans

    def _exempt_tokens(self) -> int:
        """The size of what the cap on history does not apply to."""
        if self._inputs.keep_unsummarised:
            return self._run.tokens
        if self._turn.new_seq >= self._turn.first_seq or not (messages := self._run.messages):
            return 0
        first_new = min(index_from(messages, self._turn.new_seq), len(messages) - 1)
        return self._run.tokens_from(messages[last_index_of(messages, first_new, EXCHANGE_ROLES)].seq)


def _not_in(kept: Quotes | None, passages: list[Passage]) -> list[Passage]:
    return kept.lacking(passages) if kept else passages
