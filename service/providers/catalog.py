"""Windows and prices of hosted models, from the data that ships in the genai-prices package."""

import re
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from service.conversation.replies import Usage
from service.conversation.settings.providers import Price
from service.providers.facts import NO_FACTS, Facts

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_RATES_SECONDS = 60
"""How long a model's rates are kept. Some change with the hour of the day."""


def load_catalog() -> "list[Provider]":
    """Slow the first time."""
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers


def look_up(name: str, base_url: str | None) -> "ModelInfo | None":
    # The package's own search remembers every name, and callers choose the names.
    sellers, name = load_catalog(), name.lower()
    bare = name.rpartition("/")[2]
    candidates = [(seller, name) for seller in sellers if base_url and re.match(seller.api_pattern, base_url)]
    candidates += [(seller, bare) for seller in sellers if seller.model_match and seller.model_match.is_match(bare)]
    candidates += [(seller, bare) for seller in sellers if seller.id == "openai" and bare.startswith("text-embedding-")]
    return next(filter(None, (seller.find_model(ref, all_providers=sellers) for seller, ref in candidates)), None)


def cost(usage: Usage, fresh: float, cached: float | None, written: float | None, reply: float | None) -> float:
    """The rates are USD for a million tokens. A cache's rates are the fresh one, where they are not known."""
    total = usage.prompt_tokens * fresh + usage.completion_tokens * (reply or 0)
    total += 0 if cached is None else usage.cached_tokens * (cached - fresh)
    total += 0 if written is None else usage.cache_write_tokens * (written - fresh)
    return total / 1e6


class Tariff:
    """One model's prices: the operator's, or else the listed ones, which can change with the hour and prompt size."""

    def __init__(self, price: Price | None, listed: "ModelInfo | None", facts: Facts = NO_FACTS) -> None:
        self._price = price
        self._listed = listed
        self._tiers = facts.prices
        self._rates: tuple[Any, ...] = ()
        self._stale_at = 0.0

    def charge(self, usage: Usage) -> float | None:
        if price := self._price:
            return cost(usage, price.input, price.cached_input, price.cache_write, price.output)
        if self._listed is None:
            if not (tiers := self._tiers):
                return None
            _, rate, cached, reply = next((tier for tier in tiers[::-1] if usage.prompt_tokens > tier[0]), tiers[0])
            return cost(usage, rate, cached, None, reply)
        if (now := time.monotonic()) >= self._stale_at:
            prices = self._listed.get_prices(datetime.now(UTC))
            self._rates = prices.input_mtok, prices.cache_read_mtok, prices.cache_write_mtok, prices.output_mtok
            self._stale_at = now + _RATES_SECONDS
        fresh, *others = [_rate(rate, usage.prompt_tokens) for rate in self._rates]
        return None if fresh is None else cost(usage, fresh, *others)


def _rate(rate: Any, prompt_tokens: int) -> float | None:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if prompt_tokens > tier.start), rate.base)
    return None if rate is None else float(rate)
