"""Session options, layered by server, tenant, session and call. Each layer holds only the keys that it sets."""

from functools import lru_cache
from typing import Annotated, Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, model_validator

Strategy = Literal["tail", "system_first", "window", "summary", "memory"]
Tokens = Annotated[int, Field(ge=0, le=10_000_000)]
Keyword = Annotated[str, Field(min_length=1, max_length=200)]

EARLY_STOP_PRESETS = {"chat": {"threshold": 0.5, "patience": 5}, "factual": {"threshold": 0.7, "patience": 3}}


class _FrozenOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ContextOptions(_FrozenOptions):
    strategy: Strategy = Field("memory", description="How the prompt is built.")
    max_prompt_tokens: Annotated[Tokens, Field(ge=1)] | None = Field(
        None, description="Hard cap on the whole prompt. By default, the model's window less the reserve."
    )
    max_history_tokens: Tokens = Field(
        32_000, description="Cap on all that is carried from earlier turns. A history within it is sent whole."
    )
    reserve_tokens: Tokens | Literal["auto"] = Field("auto", description="Room kept in the window for the reply.")
    recall_scope: Literal["session", "user"] = Field("session", description="Where `memory` looks for earlier words.")
    pin_keywords: tuple[Keyword, ...] = Field(
        (), max_length=100, fail_fast=True, description="A new message that holds one of these is pinned."
    )
    notice_preferences: bool = Field(True, description="Pin standing wishes about format and language.")
    history_tool: bool = Field(False, description="Offer the model a tool to search and reread the history.")

    @property
    def summarises(self) -> bool:
        return self.strategy in ("summary", "memory")


class CacheOptions(_FrozenOptions):
    mode: Literal["off", "exact", "semantic"] = Field("off", description="How a repeated question is recognised.")
    scope: Literal["user", "tenant"] = Field("user", description="Who shares answers.")
    threshold: float | None = Field(
        None, ge=0, le=1, description="Least similarity for a semantic hit. By default, the server's."
    )


class EarlyStopOptions(_FrozenOptions):
    # The defaults save the most among the settings that keep 95% of right answers in docs/early-stop.md.
    preset: Literal["chat", "factual"] | None = Field(None, description="Fills in `threshold` and `patience`.")
    threshold: float = Field(0.3, gt=0, le=1, description="A token less probable than this is unsure.")
    patience: int = Field(3, ge=1, le=1000, description="Unsure tokens in a row that end the reply.")
    min_tokens: Tokens = Field(16, description="A reply is never stopped before this length.")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(preset := given.get("preset"), str):
            return EARLY_STOP_PRESETS.get(preset, {}) | given
        return given


class Options(_FrozenOptions):
    context: ContextOptions = ContextOptions()
    cache: CacheOptions = CacheOptions()
    early_stop: EarlyStopOptions | None = None

    def layer(self) -> dict[str, Any]:
        """The keys that were set, to store or to lay over other layers."""
        given = self.model_fields_set & _GROUPS
        return self.model_dump(mode="json", exclude_unset=True, include=given) if given else {}


_GROUPS = frozenset(Options.model_fields)


def overlay(*layers: dict[str, Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for group, keys in layer.items():
            merged[group] = None if keys is None else (merged.get(group) or {}) | keys
    return merged


def resolve(*layers: dict[str, Any]) -> Options:
    """The options in force, where later layers win."""
    return _resolve(orjson.dumps(layers))


@lru_cache(maxsize=256)
def _resolve(layers: bytes) -> Options:
    return Options.model_validate(overlay(*orjson.loads(layers)))
