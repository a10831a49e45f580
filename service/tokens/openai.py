"""Counts for OpenAI's chat models."""

import json
from collections.abc import Mapping
from typing import Any

from service.conversation.messages import Message, text_of
from service.tokens.counter import TokenCounter
from service.tokens.vocabulary import O200K


class OpenAICounter(TokenCounter):
    name = "o200k_base"
    exact = True

    def text(self, text: str) -> int:
        return O200K.count(text)

    def clip(self, text: str, tokens: int) -> str:
        return O200K.clip(text, tokens)

    def message(self, message: Message) -> int:
        calls = message.get("tool_calls")
        return 4 + self.text(text_of(message)) + (self.text(json.dumps(calls)) if calls else 0)

    def overhead(self, params: Mapping[str, Any]) -> int:
        return 3 + sum(self.text(json.dumps(params[key])) for key in ("tools", "response_format") if params.get(key))


def openai_counter(model: str) -> TokenCounter | None:
    return OpenAICounter() if model.removeprefix("ft:").startswith(("gpt-", "o1", "o3", "o4", "chatgpt")) else None
