"""The bills of replayed turns: their tokens, their price, and how they compare with sending everything."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, zip_longest
from statistics import median

from service.conversation.frozen import frozen
from service.conversation.replies import Usage

CACHED_PRICE = 0.1
"""Of the full price, for input that repeats the previous prompt's leading messages, in `input_bill`."""


@frozen
class Bill:
    """The tokens of one turn, and of the background work that it caused."""

    chat: Usage
    """Its cached tokens are the leading messages that the previous prompt had too."""
    carried: int
    """Tokens of history in its prompt."""
    summary_input: int = 0
    summary_output: int = 0
    embedded: int = 0
    embedding_cost: float = 0
    has_identifiers: bool | None = None
    """Whether the prompt held all the identifiers that its calls used; None if it cut nothing, or none were needed."""

    @property
    def own_tokens(self) -> int:
        return self.summary_input + self.summary_output + self.embedded

    @property
    def tokens(self) -> int:
        return self.chat.prompt_tokens + self.chat.completion_tokens + self.own_tokens


Bills = Sequence[Sequence[Bill]]
"""By conversation, then by turn."""


@frozen
class Pricing:
    """Turns bills into USD, with or without a prefix cache."""

    chat: Callable[[Usage], float | None]
    summary: Callable[[Usage], float | None]
    is_cached: bool = False
    cached_price: float | None = None
    """As a part of the input price, in place of the model's own prices for reading and writing its cache."""
    shortest_prefix: int = 0

    def of(self, bill: Bill) -> float:
        used = bill.chat
        uncached = Usage(used.prompt_tokens, used.completion_tokens)
        if not self.is_cached or used.cached_tokens + used.cache_write_tokens < self.shortest_prefix:
            used = uncached
        elif used.cached_tokens < self.shortest_prefix:
            used = replace(uncached, cache_write_tokens=used.cached_tokens + used.cache_write_tokens)
        chat = self.chat(used) or 0
        if self.cached_price is not None:
            chat = (self.chat(uncached) or 0) - (1 - self.cached_price) * (self.chat(Usage(used.cached_tokens)) or 0)
        return chat + (self.summary(Usage(bill.summary_input, bill.summary_output)) or 0) + bill.embedding_cost

    def by_turn(self, bills: Bills) -> list[float]:
        """The running total of all conversations after each turn."""
        return list(accumulate(sum(self.of(bill) for bill in turn if bill) for turn in zip_longest(*bills)))

    def break_even(self, bills: Bills, everything: Bills) -> int | None:
        """The index of the turn from which `bills` add up to less than sending everything, and stay so."""
        totals = list(zip(self.by_turn(bills), self.by_turn(everything), strict=True))
        turn = 1 + max((turn for turn, (own, other) in enumerate(totals) if own >= other), default=-1)
        return turn if turn < len(totals) else None


def input_bill(bills: Sequence[Bill], cached_price: float = CACHED_PRICE) -> float:
    """The input tokens, with the cached ones at `cached_price`, and those of Longtalk's own calls."""
    return sum(
        each.chat.prompt_tokens - (1 - cached_price) * each.chat.cached_tokens + each.summary_input + each.embedded
        for each in bills
    )


def relative_bills(bills: Bills, everything: Bills) -> tuple[float, float]:
    """The `input_bill` against that of sending everything: of all conversations together, and of the median one."""
    own, full = [input_bill(each) for each in bills], [input_bill(each) for each in everything]
    return sum(own) / sum(full), median(one / other for one, other in zip(own, full, strict=True))


def identifier_score(bills: Bills) -> tuple[int, int]:
    """How many calls found all their identifiers in a prompt that cut something, and how many needed any."""
    scored = [bill.has_identifiers for each in bills for bill in each if bill.has_identifiers is not None]
    return sum(scored), len(scored)
