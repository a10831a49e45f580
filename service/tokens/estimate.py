"""A cautious count for models whose tokenizer is unknown."""

from service.tokens.counter import TokenCounter
from service.tokens.openai import OpenAICounter


class EstimateCounter(OpenAICounter):
    exact = False

    def __init__(self, scale: float = 1.25) -> None:
        self.name = f"estimate*{scale:g}"


class Calibration:
    def __init__(self, base: TokenCounter) -> None:
        self._counter = base

    @property
    def counter(self) -> TokenCounter:
        return self._counter

    def observe(self, counted: int, reported: int, counter_name: str) -> None:
        """Learn from the usage that a provider reported."""
