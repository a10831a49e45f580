"""One model's window and token counter, as the provider's usage figures and overflows correct them."""

from service.conversation.messages import Message
from service.conversation.replies import Call, Usage
from service.conversation.settings.providers import Profile
from service.providers.refusals import Overflow
from service.providers.truncation import Recount, TruncationDetector, Verdict
from service.providers.window import Window
from service.tokens.counter import TokenCounter
from service.tokens.estimate import Calibration

_ESTIMATE_MARGIN = 0.05
"""The share of an estimated prompt that a cap leaves free, in case the provider counts more."""
_BELIEVABLE_MISS = 2
"""Calibrating on a wilder miss than this factor could leave no room for any prompt, and so no reply to learn from."""
_YARDSTICK = "How much has calibration changed the count? " * 20


class Sizing:
    def __init__(self, window: int, counter: TokenCounter, *, may_truncate: bool) -> None:
        self.window = Window(window)
        self.counter = self._base_counter = counter
        self._calibration = None if counter.exact else Calibration(counter)
        self._issued = {counter.name: (counter, 1.0)}
        """Each counter that a call may have been counted with, and what calibration had multiplied it by."""
        self._detector = TruncationDetector(exact=counter.exact) if may_truncate else None

    def counter_of(self, call: Call) -> TokenCounter:
        return self._issued[call.counter_name][0] if call.counter_name else self.counter

    def cap(self, call: Call, profile: Profile) -> int | None:
        """The output cap to send, if any."""
        if call.output_cap is None and not profile.always_cap:
            return None
        room = self.window.size - call.prompt_tokens
        if call.output_cap is None and not self.counter.exact:
            room -= min(int(call.prompt_tokens * _ESTIMATE_MARGIN), room // 4)
        longest = profile.max_output_tokens if profile.always_cap else None
        return max(min(room, call.output_cap or room, longest or room), 1)

    def learn_overflow(self, call: Call, counter: TokenCounter, overflow: Overflow, sent_cap: int | None) -> None:
        counted, typical = call.prompt_tokens, _is_text(call.messages)
        if typical and overflow.prompt and overflow.prompt <= _BELIEVABLE_MISS * counted:
            self._calibrate(call, counter, overflow.prompt)
            if self.counter.name != counter.name:  # The rebuilt prompt is counted in the new tokens.
                counted = self.counter.prompt(call.messages, call.params)
        self.window.learn(overflow, counted, call.output_cap or 0, sent_cap or 0, typical=typical)

    async def learn_usage(self, call: Call, counter: TokenCounter, usage: Usage | None, recount: Recount) -> bool:
        """Whether the provider has silently dropped a part of the prompt."""
        # Images, audio and files are counted too roughly to compare with.
        if usage is None or not (self._detector or self._calibration) or not _is_text(call.messages):
            return False
        counted, reported = call.prompt_tokens, usage.prompt_tokens
        _, scale = self._issued[counter.name]
        verdict = await self._detector.judge(call, scale, reported, recount) if self._detector else Verdict.WHOLE
        if verdict is Verdict.WHOLE:
            self._calibrate(call, counter, reported)
        elif verdict is Verdict.TRUNCATED:
            # Whole messages are dropped, so what was kept shows the window only where they are small.
            shows_window = max(map(counter.message, call.messages)) < reported
            overflow = Overflow(reported if shows_window else None)
            self.window.learn(overflow, counted, call.output_cap or 0, 0, typical=True)
        return verdict is Verdict.TRUNCATED

    def _calibrate(self, call: Call, counter: TokenCounter, reported: int) -> None:
        if self._calibration:
            self._calibration.observe(call.prompt_tokens, reported, counter.name)
            if self._calibration.counter.name != self.counter.name:
                self.counter = self._calibration.counter
                scale = self.counter.text(_YARDSTICK) / self._base_counter.text(_YARDSTICK)
                self._issued[self.counter.name] = (self.counter, scale)


def _is_text(messages: list[Message]) -> bool:
    contents = [content for message in messages if type(content := message.get("content")) is list]
    return all(part.get("type") == "text" for content in contents for part in content)
