"""One model call: the previous summary and new dialogue in, a bounded summary out."""

from service.context.frames import frame
from service.conversation.errors import Misconfigured, UpstreamFailed
from service.conversation.messages import Message, text_of
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.providers.model import Model
from service.summaries.dialogue import pieces
from service.tokens.counter import TokenCounter
from service.usage.model_calls import ModelCalls

SHORTEST = 24
LONGEST_READ = 16_000
"""Tokens of dialogue in one call. Models lose detail in longer input, whatever their window."""


class SummaryWriter:
    def __init__(
        self, settings: Settings, calls: ModelCalls, session: Session, model: Model, share: int, failures: int
    ) -> None:
        self._calls = calls
        self._session = session
        self._model = model
        # A small model that rambles to its cap does so again on the same input, so retries vary it and ask for less.
        self._temperature = None if failures else model.profile.summary_temperature
        self._divisor = 1 + min(failures, 3)
        self._length = max(SHORTEST, min(settings.summary_max_tokens, share, model.window // 6))
        # Models overshoot the length that they are asked for, and a reply cut by its cap is wasted.
        self._reply_room = min(2 * self._length + 200, model.window // 3)
        self._asked = f"{self._length} tokens (about {self._length * 2 // 3} words)"
        self._instructions = settings.summary_prompt.replace("{length}", self._asked)

    @property
    def counter(self) -> TokenCounter:
        """Any reply may recalibrate it."""
        return self._model.counter

    def room(self, previous: str) -> int:
        """Tokens of dialogue that one call can read."""
        model = self._model
        # Text counted in pieces can grow a little when it is joined.
        room = int(0.9 * (self._limit() - self.counter.prompt(self._prompt(previous, ""), {}))) - self._length
        if room < SHORTEST:
            raise Misconfigured(
                f"The window of {model.name} ({model.window} tokens) leaves no room to summarise. "
                "Set LONGTALK_SUMMARY_MODEL to a larger model."
            )
        return max(min(room, LONGEST_READ) // self._divisor, SHORTEST)

    async def fold(self, previous: str, dialogue: str) -> str:
        """Dialogue that has outgrown one call since it was cut, as the model's count rose, is read in several."""
        while dialogue:
            piece = dialogue
            if self.counter.prompt(self._prompt(previous, dialogue), {}) > self._limit():
                piece = next(pieces(dialogue, self.room(previous), self.counter))
            previous, dialogue = await self._write(previous, piece), dialogue[len(piece) :]
        return previous

    def _limit(self) -> int:
        model = self._model
        return min(model.window - self._reply_room, model.profile.max_input_tokens or model.window)

    async def _write(self, previous: str, dialogue: str) -> str:
        params = {} if self._temperature is None else {"temperature": self._temperature}
        cap = None if self._model.profile.reasoning else self._reply_room
        prompt = self._prompt(previous, dialogue)
        reply = await self._calls.complete(self._session, "summary", self._model, prompt, params, cap)
        text = text_of(reply.message).strip()
        if reply.finish_reason in ("length", "content_filter"):
            raise UpstreamFailed(f"The summariser's reply was cut off (finish_reason {reply.finish_reason}).")
        if not text:
            raise UpstreamFailed("The summariser's reply was empty.")
        return self.counter.clip(text, self._length)

    def _prompt(self, previous: str, dialogue: str) -> list[Message]:
        parts = [frame("previous_summary", previous)] if previous else []
        parts += [frame("new_dialogue", dialogue), f"Write the updated summary, in at most {self._asked}."]
        return [{"role": "system", "content": self._instructions}, {"role": "user", "content": "\n".join(parts)}]
