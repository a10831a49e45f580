"""A cautious count for models whose tokenizer is unknown, and its correction from the usage that providers report."""

import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from threading import Lock
from typing import Any, NamedTuple

from service.conversation.messages import Message
from service.tokens.counter import TokenCounter
from service.tokens.fields import (
    CountCache,
    as_text,
    extra_tokens,
    names_and_arguments,
    side_text,
    spaced_json,
    split_content,
)
from service.tokens.media import MOVED_MEDIA_TOKENS, OPEN_MODEL_IMAGES, media_tokens
from service.tokens.splitter import Splitter
from service.tokens.vocabulary import CL100K

DEFAULT_SCALE = 1.25
TOOL_INSTRUCTIONS = 120
"""Tokens that a provider writes around the tools' definitions, roughly."""

_NUMBER = re.compile(r"\d{2,}")
_FRAME = 5
_PREAMBLE = 28
"""The reply's opening, and the system prompt that many templates supply when a request has none."""
_CALL_FRAME = 20
_RESULT_FRAME = 8


class _SingleDigits(Splitter):
    """cl100k, which is dearer in Chinese than newer vocabularies, with a token for each digit as Qwen has."""

    def count_piece(self, piece: str) -> int:
        return CL100K.count_piece(piece) + sum(len(number) * 2 // 3 for number in _NUMBER.findall(piece))

    def head(self, piece: str, tokens: int) -> str:
        start = CL100K.head(piece, tokens)
        return start[: len(start) * tokens // max(tokens, self.count_piece(start))]


class _TypicalCounter(TokenCounter):
    """A counter that imitates a typical open model."""

    name = "estimate"
    exact = False

    def __init__(self) -> None:
        self._splitter = _SingleDigits()
        self._overheads = CountCache(256)

    def text(self, text: str) -> int:
        return self._splitter.count(text)

    def clip(self, text: str, tokens: int) -> str:
        return self._splitter.clip(text, tokens)

    def message(self, message: Message) -> int:
        text, media = split_content(message.get("content"))
        tokens = _FRAME + self.text(as_text(message.get("name")) + text + side_text(message))
        if len(message) > 2 or "content" not in message:
            tokens += sum(_CALL_FRAME + self.text(name + arguments) for name, arguments in names_and_arguments(message))
            tokens += self.text(as_text(message.get("function_call")))
            tokens += (_RESULT_FRAME + MOVED_MEDIA_TOKENS * bool(media)) * ("tool_call_id" in message)
            tokens += extra_tokens(message, self.text)
        return tokens + sum(media_tokens(part, OPEN_MODEL_IMAGES) for part in media)

    def overhead(self, params: Mapping[str, Any]) -> int:
        return self._overheads.for_params(params, self._overhead)

    def _overhead(self, params: Mapping[str, Any]) -> int:
        instructions = TOOL_INSTRUCTIONS if "tools" in params or "functions" in params else 0
        return _PREAMBLE + instructions + sum(self.text(spaced_json(value)) for value in params.values())


class Correction(NamedTuple):
    """A line from one counter's tokens to a provider's."""

    percent: int
    offset: int = 0

    def scaled(self, tokens: int) -> int:
        return -(-tokens * self.percent // 100)

    def at(self, tokens: float) -> float:
        return tokens * self.percent / 100 + self.offset


class CorrectedCounter(TokenCounter):
    """Another counter's counts, multiplied, and with a fixed amount added to each prompt."""

    exact = False

    def __init__(self, inner: TokenCounter, correction: Correction) -> None:
        self.inner = inner
        self.correction = correction
        self.additive = inner.additive
        self.name = f"{inner.name}*{correction.percent / 100:g}" + (
            f"+{correction.offset}" if correction.offset else ""
        )

    def text(self, text: str) -> int:
        return self.correction.scaled(self.inner.text(text))

    def clip(self, text: str, tokens: int) -> str:
        return self.inner.clip(text, tokens * 100 // self.correction.percent)

    def message(self, message: Message) -> int:
        return self.correction.scaled(self.inner.message(message))

    def overhead(self, params: Mapping[str, Any]) -> int:
        return self.correction.scaled(self.inner.overhead(params)) + self.correction.offset

    def prompt(self, messages: Sequence[Message], params: Mapping[str, Any]) -> int:
        if self.additive:
            return super().prompt(messages, params)
        return self.correction.scaled(self.inner.prompt(messages, params)) + self.correction.offset


class EstimateCounter(CorrectedCounter):
    def __init__(self, scale: float = DEFAULT_SCALE) -> None:
        super().__init__(_TypicalCounter(), Correction(max(1, round(scale * 100))))


_MAX_PERCENT = 800
_MAX_OFFSET = 4096
_SMALL_OFFSET = 32
"""Allowed without proof. An offset burdens every prompt, and a refused prompt brings no report to correct it."""
_SHORT_TOKENS = 128
"""Only a prompt this short can show a larger offset. In a longer one, the excess may be its language's."""
_SAME_SIZE_TOKENS = 16
_PERCENT_STEP = 5
_OFFSET_STEP = 8
_REPORTS_KEPT = 128
_REPORTS_PER_REVIEW = 32
_NOISE_TOKENS = 2
"""Tokens by which an exact counter may miss without being wrong."""
_MARGIN = 1.05
"""Kept above what an estimated model reported, since the next text may suit its tokenizer less."""
_TRUNCATED_SHARE = 0.4
"""A report below this share of the plain count is taken for a truncated prompt."""
_INFORMATIVE_TOKENS = 256
"""Shorter prompts are mostly framing, and say too little about the tokenizer to lower an estimate."""
_STEEPEST_FALL = 0.85
_WORTHWHILE_FALL = 0.95
"""As shares of the current count. Each change recounts stored messages, so a small one is not made."""


class Calibration:
    """A correction that keeps a model's counter above what its provider reports.

    The correction is the cheapest line, on a coarse grid, that passes above all recent reports and has no more offset
    than the shortest prompts have shown. It rises with the first report above it, and is reviewed for a fall now and
    then. An exact counter never falls below itself.
    """

    def __init__(self, base: TokenCounter) -> None:
        self._base = self._counter = base
        self._inner = base.inner if isinstance(base, CorrectedCounter) else base
        self._start = base.correction if isinstance(base, CorrectedCounter) else Correction(100)
        self._current = self._start
        self._issued = {base.name: self._start}
        self._reports: deque[tuple[float, float]] = deque(maxlen=_REPORTS_KEPT)
        self._since_review = 0
        self._lock = Lock()

    @property
    def counter(self) -> TokenCounter:
        return self._counter

    def observe(self, counted: int, reported: int, counter_name: str) -> None:
        """Learn from one reply: the named counter gave `counted` for its prompt, and the provider `reported`."""
        with self._lock:
            used = self._issued.get(counter_name)
            if used is None or counted <= used.offset:
                return
            plain = (counted - used.offset) * 100 / used.percent
            least, offset = (
                (1, _MAX_OFFSET) if plain <= _SHORT_TOKENS else (_TRUNCATED_SHARE * plain, self._current.offset)
            )
            if not least <= reported <= Correction(_MAX_PERCENT, offset).at(plain):
                return
            refutes_offset = reported + _SMALL_OFFSET < self._current.offset and plain < min(self._reports)[0]
            needed = min(reported, plain) if self._base.exact and reported <= plain + _NOISE_TOKENS else reported
            self._reports.append((plain, needed if self._base.exact else needed * _MARGIN))
            self._since_review += 1
            if needed > round(self._current.at(plain)) or refutes_offset:
                self._adopt(self._cheapest(min(self._current.percent, self._start.percent)))
            elif self._since_review >= _REPORTS_PER_REVIEW:
                self._review()

    def _review(self) -> None:
        self._since_review = 0
        informative = max(self._reports)[0] >= _INFORMATIVE_TOKENS
        floor = min(self._start.percent, 100 if informative else self._current.percent)
        if self._current == Correction(floor):
            return
        step_down = _round_up(self._current.percent * _STEEPEST_FALL, _PERCENT_STEP)
        lower = self._cheapest(100 if self._base.exact else max(floor, step_down))
        size = self._typical_size()
        restored = self._base.exact and lower == self._start
        if restored or lower.at(size) <= _WORTHWHILE_FALL * self._current.at(size):
            self._adopt(lower)

    def _typical_size(self) -> float:
        """Never tiny, or a template's few tokens would be as cheap in the ratio as in the offset."""
        return max(sum(plain for plain, _ in self._reports) / len(self._reports), _INFORMATIVE_TOKENS)

    def _cheapest(self, lowest: int) -> Correction:
        size, short = self._typical_size(), min(min(self._reports)[0] + _SAME_SIZE_TOKENS, _SHORT_TOKENS)
        shortest = [report for report in self._reports if report[0] <= short]
        # An offset outlives the reports that showed it.
        unproven = _SMALL_OFFSET if shortest else max(_SMALL_OFFSET, self._current.offset)
        best = Correction(max(lowest, _MAX_PERCENT), unproven + _gap(shortest, _MAX_PERCENT))
        for percent in range(lowest, _MAX_PERCENT + 1, _PERCENT_STEP):
            if Correction(percent).at(size) >= best.at(size):
                break
            line = Correction(percent, _gap(self._reports, percent))
            if line.at(size) < best.at(size) and line.offset <= unproven + _gap(shortest, percent):
                best = line
        return best

    def _adopt(self, correction: Correction) -> None:
        self._current = correction
        self._since_review = 0
        self._counter = self._base if correction == self._start else CorrectedCounter(self._inner, correction)
        self._issued[self._counter.name] = correction


def _gap(reports: Iterable[tuple[float, float]], percent: int) -> int:
    """The offset that lifts a line of this slope above the reports."""
    gap = max((needed - plain * percent / 100 for plain, needed in reports), default=0)
    return max(0, _round_up(gap, _OFFSET_STEP))


def _round_up(value: float, step: int) -> int:
    return ceil(round(value / step, 6)) * step
