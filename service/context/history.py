"""Packs earlier turns into a prompt: the summary, the window of recent turns, and recalled passages."""

from collections.abc import Sequence
from dataclasses import dataclass

from service.context.clipping import MIN_CLIP_TOKENS, Counted, tokens_of
from service.context.layout import summary_part
from service.context.open_turn import OpenTurn
from service.context.pairing import pair
from service.context.recalled import Recalled, pack
from service.context.shares import Shares, allot
from service.context.values import PromptInputs
from service.context.window import EXCHANGE_ROLES, STEP_ROLES, ClipRules, Run, Window, index_from, last_index_of
from service.conversation.messages import Passage, text_of


@dataclass(frozen=True, slots=True)
class PackedHistory:
    summary: Counted | None
    window: Window
    recalled: Recalled | None
    orphans: list[int]


class HistoryPacker:
    def __init__(self, inputs: PromptInputs, turn: OpenTurn, rules: ClipRules, standing: Shares) -> None:
        self._inputs, self._turn, self._rules = inputs, turn, rules
        self._standing = standing
        self._summarises = inputs.strategy in ("summary", "memory")
        self._summary = inputs.summary if self._summarises else None
        self._passages = inputs.passages if inputs.strategy == "memory" else ()
        self._whole_summary = summary_part(self._summary, None, rules.counter) if self._summary else None
        self._summary_tokens = self._whole_summary.tokens if self._whole_summary else 0
        self._run, self._orphans = self._run_after(self._summary.through_seq if self._summary else 0)
        self._exempt = self._exempt_tokens()

    def wanted(self, history: int) -> int:
        """The room that it could use, under a cap of `history`."""
        offered = self._summary_tokens + self._run.tokens + sum([each.tokens for each in self._passages])
        return max(min(offered, history), self._exempt)

    def pack(self, history: int, free: int) -> PackedHistory:
        """The best use of `history` tokens. What the caller has just sent may go past that, up to `free`."""
        shares = self._allot(history, free)
        room = shares.summary + shares.recent + shares.recall
        summary = self._summary_within(shares.summary)
        run, orphans = self._run, self._orphans
        if self._summary and not summary and not self._inputs.keep_unsummarised:
            run, orphans = self._run_after(0)
        room -= summary.tokens if summary else 0
        window = self._window(run, room - shares.recall)
        recalled = self._recall(window, shares.recall)
        if shares.recall and (window.is_cut or window.clipped):
            window = self._window(run, room - (recalled.tokens if recalled else 0))
            if recalled and len(self._unseen(recalled.passages, window)) < len(recalled.passages):
                recalled = self._recall(window, min(shares.recall, room - window.tokens))
        unused = room - window.tokens - (recalled.tokens if recalled else 0)
        if self._summary_tokens <= unused + (summary.tokens if summary else 0):
            summary = self._whole_summary
        return PackedHistory(summary, window, recalled, orphans)

    def _allot(self, history: int, free: int) -> Shares:
        shares = allot(
            self._standing,
            history,
            passages=self._passages,
            summary_tokens=self._summary_tokens,
            last_exchange_tokens=self._run.last_exchange(history),
            unsummarised_tokens=self._run.tokens,
        )
        if self._exempt <= shares.recent:
            return shares
        if self._exempt > free:
            return Shares(shares.summary, free - shares.summary - shares.recall, shares.recall)
        summary = min(shares.summary, free - self._exempt)
        return Shares(summary, self._exempt, min(shares.recall, free - self._exempt - summary))

    def _window(self, run: Run, room: int) -> Window:
        window = run.fit(room)
        return run.abridged(room) if self._summarises and run.messages and not window.messages else window

    def _summary_within(self, room: int) -> Counted | None:
        if self._summary is None or self._summary_tokens <= room:
            return self._whole_summary
        cap = room - room % 16  # so that a room that wavers clips it in the same place
        if cap <= MIN_CLIP_TOKENS:
            return None
        clipped = summary_part(self._summary, cap, self._rules.counter)
        return clipped if clipped.tokens <= room else None

    def _recall(self, window: Window, room: int) -> Recalled | None:
        if not self._passages or room <= 0:
            return None
        return pack(
            self._unseen(self._passages, window),
            room=room,
            before_seq=self._turn.first_seq,
            skip=self._rules.prepaid,
            counter=self._rules.counter,
        )

    def _unseen(self, passages: Sequence[Passage], window: Window) -> list[Passage]:
        """Those from before the window, and those that were cut from an abridged one, such as a pasted document."""
        if window.is_abridged:
            shown = {each.seq: text_of(each.body) for each in reversed(window.messages)}
            return [
                each
                for each in passages
                if each.foreign
                or each.message.seq not in shown
                or text_of(each.message.body)[each.start : each.end] not in shown[each.message.seq]
            ]
        start = window.messages[0].seq if window.messages else self._turn.first_seq
        return [each for each in passages if each.foreign or each.message.seq < start]

    def _run_after(self, watermark: int) -> tuple[Run, list[int]]:
        """The messages that a window is cut from: those past the watermark, and the last exchange."""
        log = self._turn.before
        by_exchange = self._inputs.strategy not in ("tail", "system_first")
        openers = EXCHANGE_ROLES if by_exchange else STEP_ROLES
        start = index_from(log, min(watermark + 1, self._turn.new_seq))
        last_exchange = last_index_of(log, len(log) - 1, EXCHANGE_ROLES)
        start = last_exchange if start >= last_exchange else last_index_of(log, start, STEP_ROLES)
        partial = (
            bool(log) and log[0].seq > watermark + 1 and self._inputs.history_tokens > tokens_of(self._inputs.recent)
        )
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
