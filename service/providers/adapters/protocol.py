"""The interface of an adapter: a request in Chat Completions' terms goes in, and chunks come out. It does no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from service.conversation.messages import Message
from service.conversation.settings.providers import Profile
from service.providers.adapters.reader import ReplyReader


@dataclass(slots=True)
class Request:
    model: str
    """The provider's name for it."""
    profile: Profile
    messages: list[Message]
    """Those that end a prefix to cache carry `CACHE_MARK`."""
    params: dict[str, Any]
    cap: int | None
    stream: bool


class Adapter(Protocol):
    def path(self, base_url: str) -> str: ...

    def headers(self, key: str | None, body: Mapping[str, Any]) -> Mapping[str, str]:
        """Any beyond the bearer token and the content type."""

    def body(self, request: Request) -> dict[str, Any]:
        """Raises InvalidRequest for a parameter that this API cannot honour."""

    def reader(self, params: Mapping[str, Any]) -> ReplyReader:
        """A new reader for the answer to one request."""
