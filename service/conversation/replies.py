"""A call to a model, and the model's reply, chunks and usage."""

from dataclasses import dataclass, field
from typing import Any

from service.conversation.frozen import frozen
from service.conversation.messages import Message
from service.conversation.prompt_parts import PartName


@frozen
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
    new_messages: int | None = None
    """How many of the last messages the caller has just sent. If given, the others may be simplified when refused."""
    conversation: str | None = None
    """The same for every call of one conversation."""
    discarded: list["Usage"] = field(default_factory=list, compare=False)
    """Filled by the model with what the provider bills beside the reply: probes, and failed or abandoned tries."""


@frozen
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False
    """Counted by Longtalk, because the provider reported nothing."""
    cache_write_tokens: int = 0
    """Like `cached_tokens`, a part of `prompt_tokens`: the part that the provider added to its cache."""


@dataclass(slots=True)
class Chunk:
    """One piece of a streamed reply. Not frozen: one is made for every token, and freezing triples that cost."""

    delta: dict[str, Any]
    logprobs: list[dict[str, Any]] | None = None
    finish_reason: str | None = None
    usage: Usage | None = None


@frozen
class Reply:
    message: Message
    finish_reason: str
    usage: Usage
    logprobs: list[dict[str, Any]] | None = None
