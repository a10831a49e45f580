"""How a model's window is divided between the prompt and the reply."""

import re
from collections.abc import Sequence
from dataclasses import replace

from service.context.preferences import message_ends
from service.conversation.errors import OverBudget
from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage
from service.conversation.options import ContextOptions

MIN_REPLY_TOKENS = 16
"""The smallest automatic reserve: a few words, which is better than refusing the turn."""
LONG_REPLY_TOKENS = 2048
"""Reserved when a long answer is asked for: about three pages."""
OBSERVED_MESSAGES = 80
"""How many recent messages the usual reply length is taken from: enough replies for a 95th percentile."""

_LENGTH = re.compile(r"(\d[\d,]{2,6})[ -]?(?:words?\b|tokens?\b|个?字|个?单?词)")
_LONG_ANSWER = re.compile(
    r"\b(?:in (?:\w+ )?(?:detail|depth)|in-depth|at length|step[ -]by[ -]step|detailed|comprehensive|thorough|elaborate"
    r"|long (?:\w+ )?(?:answer|reply|response|explanation|story|essay|article|report)"
    r"|(?:write|draft) (?:\w+ ){0,3}(?:essay|article|report|story|chapter|tutorial|guide|program))"
    r"|详细|详尽|长文|长篇|一步一步|展开[讲说]|写一[篇份]|[千万]字"
)


@frozen
class Budget:
    """The token limits of one turn."""

    window: int
    reserve: int
    prompt: int
    history: int
    spare: int = 0
    """Tokens that an automatic reserve can give up to a turn that would otherwise be refused."""

    def stretched(self, needed: int) -> "Budget":
        """This budget, with as much of `spare` moved to the prompt as it takes to hold `needed`."""
        extra = min(needed - self.prompt, self.spare)
        if extra <= 0:
            return self
        prompt = self.prompt + extra
        return replace(self, prompt=prompt, reserve=min(self.reserve, self.window - prompt), spare=self.spare - extra)


def plan_budget(
    options: ContextOptions,
    *,
    window: int,
    max_input: int | None,
    max_output: int | None,
    output_cap: int | None,
    recent: Sequence[StoredMessage],
    new: Sequence[StoredMessage],
) -> Budget:
    if output_cap is not None:
        reserve = least = output_cap
    elif options.reserve_tokens != "auto":
        reserve = least = options.reserve_tokens
    else:
        floor = min(max(256, window // 16), 512, window // 4)
        reserve = min(max(floor, _usual_reply(recent), _requested_reply(new)), window // 2, max_output or window)
        least = min(reserve, MIN_REPLY_TOKENS)
    if reserve >= window:
        setting = "context.reserve_tokens" if output_cap is None else "max_tokens"
        raise OverBudget(
            f"Keeping {reserve} tokens for the reply leaves no room for a prompt in the model's window of {window}. "
            f"Lower {setting}.",
            param=setting,
        )
    cap = min(options.max_prompt_tokens or window, max_input or window)
    prompt = min(cap, window - reserve)
    return Budget(window, reserve, prompt, options.max_history_tokens, spare=min(cap, window - least) - prompt)


def _usual_reply(recent: Sequence[StoredMessage]) -> int:
    """The 95th percentile of the latest replies, with a tenth to spare."""
    lengths = sorted([each.tokens for each in recent[-OBSERVED_MESSAGES:] if each.role == "assistant"])
    return _rounded_up(lengths[(len(lengths) * 95 - 1) // 100] * 11 // 10) if lengths else 0


def _requested_reply(new: Sequence[StoredMessage]) -> int:
    if not new or new[-1].role != "user":
        return 0
    text = message_ends(new[-1].body).lower()
    length = _LENGTH.search(text)
    stated = _rounded_up(int(length[1].replace(",", "")) * 3 // 2) if length else 0
    return max(stated, LONG_REPLY_TOKENS if _LONG_ANSWER.search(text) else 0)


def _rounded_up(tokens: int) -> int:
    """To 256, 384, 512, 768 and so on: a reserve that seldom moves seldom moves the window."""
    step = 1 << max(tokens.bit_length() - 2, 0)
    return -(-tokens // step) * step
