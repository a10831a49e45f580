"""Limits, reasoning and retirement dates of hosted models, from `facts.json`, which `scripts/model_facts.py` writes."""

from dataclasses import replace
from datetime import date
from functools import cache
from importlib.resources import files
from typing import Any

import orjson

from service.conversation.frozen import frozen


@frozen
class Facts:
    """What is known of a model as its maker serves it."""

    maker: str | None = None
    """A provider's `kind`, where Longtalk has one for it."""
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    reasoning: bool = False
    responses_only: bool = False
    retires: date | None = None
    successor: str | None = None
    """The one that the maker recommends."""
    prices: list[list[Any]] | None = None
    """For each tier: the prompt size above which it holds, then USD for a million input, cached and output tokens."""

    @property
    def is_retired(self) -> bool:
        return self.retires is not None and self.retires <= date.today()


NO_FACTS = Facts()


@cache
def _table() -> dict[str, dict[str, Any]]:
    models: dict[str, dict[str, Any]] = orjson.loads(files(__package__).joinpath("facts.json").read_bytes())["models"]
    return models


def facts_for(name: str) -> Facts:
    """A fine-tuned model has those of its base, and a gateway's prefix is ignored."""
    bare = name.lower().rpartition("/")[2]
    row = _table().get(bare.split(":")[1] if bare.startswith("ft:") else bare)
    return replace(Facts(**row), retires=as_date(row.get("retires"))) if row else NO_FACTS


def as_date(text: object) -> date | None:
    try:
        return date.fromisoformat(str(text)[:10])
    except ValueError:
        return None
