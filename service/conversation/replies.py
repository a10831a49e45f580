"""A call to a model, and the model's reply, chunks and usage."""

from dataclasses import dataclass, field
from typing import Any

from service.conversation.messages import Message
from service.conversation.prompt_parts import PartName


@dataclass(frozen=True, slots=True)
class Call:
    messages: list[Message]
    prompt_tokens: int
    """Longtalk's own count, which the provider's is checked against."""
    params: dict[str, Any] = field(default_factory=dict)
    """Passed through: tools, sampling and the rest. Never the model, messages, stream flags or output cap."""
    output_cap: int | None = None
    """A cap that the caller asked for. Without one, the reply may fill the window."""
    counter_name: str | None = None
    """The counter that gave `prompt_tokens`. Needed if anything is awaited between the count and the call."""
    part_ends: dict[PartName, int] = field(default_factory=dict)
    """The index in `messages` at which each part of a turn's prompt ends, for placing cache markers."""


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False
    """Counted by Longtalk, because the provider reported nothing."""
    probes: int = 0
    """One-token calls that tested this one for truncation. They are recorded with it, and no client is shown them."""
    probe_prompt_tokens: int = 0


@dataclass(slots=True)
class Chunk:
    """One piece of a streamed reply. Not frozen: one is made for every token, and freezing triples that cost."""

    delta: dict[str, Any]
    logprobs: list[dict[str, Any]] | None = None
    finish_reason: str | None = None
    usage: Usage | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    finish_reason: str
    usage: Usage
    logprobs: list[dict[str, Any]] | None = None
