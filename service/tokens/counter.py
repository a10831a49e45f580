"""The interface of a token counter."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from service.conversation.messages import Message


class TokenCounter(ABC):
    name: str
    """Two counters with one name give the same counts, so a count stored under that name is still right."""

    exact: bool
    """Whether the counts follow the model's own tokenizer, or are a cautious estimate."""

    additive: bool = True
    """Whether `prompt` never exceeds `overhead` plus the messages. If not, a built prompt is counted once more."""

    @abstractmethod
    def text(self, text: str) -> int:
        """Tokens of bare text. Special tokens count as ordinary text, and time is linear for any input."""

    @abstractmethod
    def message(self, message: Message) -> int:
        """Tokens that a message adds to a prompt, with its framing, name, tool calls and images."""

    @abstractmethod
    def overhead(self, params: Mapping[str, Any]) -> int:
        """The most that a prompt costs beside its messages: the reply's priming, tools and response format."""

    @abstractmethod
    def clip(self, text: str, tokens: int) -> str:
        """A start of `text` that is as long as fits in `tokens`, and never ends inside a character."""

    def prompt(self, messages: Sequence[Message], params: Mapping[str, Any]) -> int:
        """The best count of a whole request."""
        return self.overhead(params) + sum(map(self.message, messages))
