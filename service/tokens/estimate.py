"""A cautious count for models whose tokenizer is unknown, and its correction from the usage that providers report."""

import re
from collections import deque
from collections.abc import Mapping, Sequence
from math import ceil
from threading import Lock
from typing import Any, NamedTuple

from service.conversation.messages import Message
from service.tokens.counter import TokenCounter
from service.tokens.media import OPEN_MODEL_IMAGES, media_tokens
from service.tokens.pieces import Splitter
from service.tokens.shapes import CountCache, as_text, calls_of, side_text, spaced_json, split_content
from service.tokens.vocabulary import CL100K

DEFAULT_SCALE = 1.25
TOOL_INSTRUCTIONS = 120
"""About what a provider writes around the tools' definitions."""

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
    """What a typical open model would count."""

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
            tokens += sum(_CALL_FRAME + self.text(name + arguments) for name, arguments in calls_of(message))
            tokens += self.text(as_text(message.get("function_call")))
            tokens += _RESULT_FRAME * ("tool_call_id" in message)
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


_MAX_PERCENT = 400
_MAX_OFFSET = 4096
_PERCENT_STEP = 5
_OFFSET_STEP = 8
_REMEMBERED = 128
_REVIEW_EVERY = 32
_NOISE = 2
"""Tokens by which an exact counter may miss without being wrong."""
_MARGIN = 1.05
"""Kept above what an estimated model reported, since the next text may suit its tokenizer less."""
_TRUNCATED = 0.4
"""A report below this share of the plain count is taken for a truncated prompt."""
_TELLING_SIZE = 256
"""Shorter prompts are mostly framing, and say too little about the tokenizer to lower an estimate."""


class Calibration:
    """Keeps a model's counter above what its provider reports.

    The correction is the cheapest line, on a coarse grid, that passes above all recent reports. It rises with the
    first report above it, and is reviewed for a fall now and then. An exact counter never falls below itself.
    """

    def __init__(self, base: TokenCounter) -> None:
        self._base = self._counter = base
        self._inner = base.inner if isinstance(base, CorrectedCounter) else base
        self._start = base.correction if isinstance(base, CorrectedCounter) else Correction(100)
        self._current = self._start
        self._issued = {base.name: self._start}
        self._reports: deque[tuple[float, float]] = deque(maxlen=_REMEMBERED)
        self._since_review = 0
        self._guessed = False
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
            if not _TRUNCATED * plain <= reported <= Correction(_MAX_PERCENT, _MAX_OFFSET).at(plain):
                return
            needed = min(reported, plain) if self._base.exact and reported <= plain + _NOISE else reported
            self._reports.append((plain, needed if self._base.exact else needed * _MARGIN))
            self._since_review += 1
            if needed > round(self._current.at(plain)) or (self._guessed and self._sizes_differ()):
                self._rise()
            elif self._since_review >= _REVIEW_EVERY:
                self._review()

    def _rise(self) -> None:
        self._guessed = not self._sizes_differ()
        if not self._guessed:
            self._adopt(self._cheapest(min(self._current.percent, self._start.percent)))
            return
        # Prompts of one size cannot tell a ratio from an offset. A ratio is the safe guess, where it is believable.
        ratio = _round_up(max(100 * needed / plain for plain, needed in self._reports), _PERCENT_STEP)
        believable = ratio <= (150 if self._base.exact else 300)
        self._adopt(self._covering(max(ratio, self._current.percent) if believable else self._current.percent))

    def _review(self) -> None:
        self._since_review = 0
        telling = max(self._reports)[0] >= _TELLING_SIZE
        floor = min(self._start.percent, 100 if telling else self._current.percent)
        if self._current == Correction(floor):
            return
        step_down = _round_up(self._current.percent * 0.85, _PERCENT_STEP)
        lower = self._cheapest(100 if self._base.exact else max(floor, step_down))
        size = self._mean_size()
        restored = self._base.exact and lower == self._start
        if restored or lower.at(size) <= 0.95 * self._current.at(size):
            self._adopt(lower)

    def _sizes_differ(self) -> bool:
        return max(self._reports)[0] >= 1.5 * min(self._reports)[0] + 16

    def _mean_size(self) -> float:
        return sum(plain for plain, _ in self._reports) / len(self._reports)

    def _covering(self, percent: int) -> Correction:
        gap = max(needed - plain * percent / 100 for plain, needed in self._reports)
        return Correction(percent, max(0, _round_up(gap, _OFFSET_STEP)))

    def _cheapest(self, lowest: int) -> Correction:
        lines = [self._covering(lowest)]
        while lines[-1].offset and lines[-1].percent < _MAX_PERCENT:
            lines.append(self._covering(lines[-1].percent + _PERCENT_STEP))
        size = self._mean_size()
        return min(lines, key=lambda line: line.at(size))

    def _adopt(self, correction: Correction) -> None:
        self._current = correction
        self._since_review = 0
        self._counter = self._base if correction == self._start else CorrectedCounter(self._inner, correction)
        self._issued[self._counter.name] = correction


def _round_up(value: float, step: int) -> int:
    return ceil(round(value / step, 6)) * step
