"""What every surface hands to the pipeline, and what it gets back."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import field
from typing import Any, TypedDict

from service.conversation.errors import InvalidRequest
from service.conversation.frozen import frozen
from service.conversation.messages import NewMessage
from service.conversation.replies import Chunk, Usage
from service.storage.idempotency import Idempotency

OUTPUT_CAPS = ("max_completion_tokens", "max_tokens")
# Some gateways would obey these, and send the operator's key elsewhere.
_ROUTING_FIELDS = frozenset({"api_base", "api_key", "base_url", "extra_headers", "extra_query"})


@frozen
class TurnRequest:
    """One turn, as any surface asks for it."""

    messages: Sequence[NewMessage]
    """What the model is to answer. It must fit the budget."""
    earlier: Sequence[NewMessage] = ()
    """History that comes with the call. It is stored ahead of `messages`, and may be left out of the prompt."""
    params: dict[str, Any] = field(default_factory=dict)
    output_cap: int | None = None
    model: str | None = None
    """For this turn alone, as are `system`, `background` and `options`."""
    system: str | None = None
    """An empty string sends none."""
    background: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    user: str | None = None
    """Becomes the session's, if it has none. Another than the session's is refused."""
    expected_seq: int | None = None
    keep_unsummarised: bool = False
    compacted: bool = False
    """The client has asked for a summary in place of its history, so that is used even while the history fits."""
    summarise: bool = True
    """False leaves any summary that is due to the session's next turn, where there may be none."""
    idempotency: Idempotency | None = None
    needs_lease: bool = False
    """Store a new session before the model is asked, so that other replicas can tell that its turn is running."""
    stream_id: str | None = None
    """Of a detached turn. It is kept in the turn's record, so that a client which resumes finds the stored reply."""
    pin_instructions: bool = False
    """Pin the system and developer messages that open an empty session."""


@frozen
class Opening:
    """What is known of an answer before the model is asked."""

    session_id: str
    seq: int
    """The reply's."""
    model: str
    context: dict[str, Any]
    epoch: int | None = None
    """The session's. None when an earlier answer is being replayed."""


@frozen
class Listener:
    """The client's end of a turn."""

    gone: asyncio.Future[Any] | None = None
    """Done when the client has left or cancelled, which ends the upstream call. Its result may be a finish reason."""
    send: Callable[[list[Chunk]], Awaitable[None]] | None = None
    """Given for a streamed turn. It is first called with the reply's first words, so a failure before is an error."""
    begin: Callable[[Opening], None] | None = None
    """Called before `send`, and again if the prompt has to be rebuilt."""


class ClientGone(Exception):
    """The client has disconnected."""


class Answer(TypedDict):
    """A turn's result, in the shape of the native API."""

    session_id: str
    model: str
    message: dict[str, Any]
    finish_reason: str
    usage: dict[str, Any]
    logprobs: list[dict[str, Any]] | None
    cache: dict[str, Any]
    early_stop: dict[str, Any] | None
    fallback: dict[str, Any] | None
    """Where `model` is not the one that was asked for: that one, and each failure."""
    context: dict[str, Any]


def usage_view(used: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": used.prompt_tokens,
        "completion_tokens": used.completion_tokens,
        "total_tokens": used.prompt_tokens + used.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": used.cached_tokens, "cache_write_tokens": used.cache_write_tokens},
        "completion_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
        "estimated": used.estimated,
    }


def split_params(given: dict[str, Any]) -> tuple[dict[str, Any], int | None]:
    """A caller's Chat Completions parameters as those to pass through, and the output cap."""
    params = {name: value for name, value in given.items() if value is not None and name != "stream_options"}
    if routing := sorted(_ROUTING_FIELDS & params.keys()):
        raise InvalidRequest(f"`{routing[0]}` is not allowed: the operator chooses the provider.", param=routing[0])
    if params.pop("n", 1) != 1:
        raise InvalidRequest("`n` must be 1, since a session keeps one reply. Fork it for more.", param="n")
    caps = {name: params.pop(name) for name in OUTPUT_CAPS if name in params}
    for name, cap in caps.items():
        if type(cap) is not int or cap < 1:
            raise InvalidRequest(f"`{name}` must be a whole number above 0.", param=name)
    return params, min(caps.values(), default=None)
