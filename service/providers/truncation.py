"""A detector for a provider that drops the start of a long prompt and answers 200, as Ollama does.

Low reported usage is only a suspicion: the model may just have a thriftier tokenizer. So the prompt is sent once more
with some words added at its old end. An honest provider counts them; one that drops that end does not.
"""

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Any

from service.conversation.messages import INSTRUCTION_ROLES, Message
from service.conversation.replies import Call

_SMALLEST_WINDOW = 256  # Tokens. No provider truncates to fewer.
_SUSPECT = 0.85  # A report below this share of the usual ratio is tested.
_NOISE = 1.03  # Ratios this close are the same.
_INFORMATIVE_TOKENS = 100  # Tokens. A shorter prompt is mostly framing, and shows no ratio.
_ESTIMATE_RATIO = 0.7  # The estimate errs high, so honest reports start at about this share of it.
_PADDING: Message = {"role": "user", "content": "Please read the conversation below, from its first word to its last."}

Recount = Callable[[list[Message], dict[str, Any]], Awaitable[int | None]]
"""The provider's count of a prompt, at the price of the shortest reply."""


class Verdict(Enum):
    WHOLE = auto()
    UNSURE = auto()
    """Too early to call truncation, and not to be calibrated on: that would hide it."""
    TRUNCATED = auto()


class TruncationDetector:
    def __init__(self, *, exact: bool) -> None:
        self._ratio = 1.0 if exact else _ESTIMATE_RATIO
        """Reported tokens for each uncalibrated one, in the largest or last tested prompt that arrived whole."""
        self._most_reported = 0
        self._counts_nothing = False

    async def judge(self, call: Call, scale: float, reported: int, count: Recount) -> Verdict:
        """`scale` is what calibration multiplied the call's count by."""
        counted = call.prompt_tokens
        if self._counts_nothing:
            return Verdict.UNSURE
        ratio = reported * scale / max(counted, 1)
        sets_standard = reported > max(_NOISE * self._most_reported, _INFORMATIVE_TOKENS)
        if reported < _SMALLEST_WINDOW or counted <= max(reported, self._most_reported):
            verdict = Verdict.WHOLE
        elif ratio < _SUSPECT * self._ratio:
            verdict, sets_standard = await self._test(call, reported, count), True
        else:
            # Usage that stops rising while prompts grow may be the start of truncation.
            verdict = Verdict.WHOLE if sets_standard or ratio * _NOISE >= self._ratio else Verdict.UNSURE
        if verdict is Verdict.WHOLE:
            self._most_reported = max(reported, self._most_reported)
            if sets_standard:
                self._ratio = min(ratio, 1.0)
        return verdict

    async def _test(self, call: Call, reported: int, count: Recount) -> Verdict:
        messages = call.messages
        oldest = next((at for at, each in enumerate(messages) if each["role"] not in INSTRUCTION_ROLES), 0)
        padded = await count([*messages[:oldest], _PADDING, *messages[oldest:]], call.params)
        if padded is None or padded > reported:
            return Verdict.WHOLE
        if (await count([_PADDING], {}) or 0) >= reported:
            self._counts_nothing = True  # A gateway that reports one figure for any prompt.
            return Verdict.UNSURE
        return Verdict.TRUNCATED
