"""A session, its pins and summary, and the caller that acts on it."""

import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import field, replace
from datetime import UTC, datetime
from typing import Any, Literal

from service.conversation.chapters import Chapter, joined, joined_tokens
from service.conversation.errors import InvalidRequest
from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage

DEFAULT_TENANT = "default"
MAX_PINS = 200
MAX_SEQ = 2**31 - 1

Surface = Literal["sessions", "conversations", "chat", "responses"]


def new_id(prefix: str) -> str:
    """A new id: unguessable, and sorted by time of creation so that it is also a paging cursor."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


def is_id(text: str) -> bool:
    return re.fullmatch(r"[a-z]{1,8}_[0-9a-f]{32}", text) is not None


def now() -> datetime:
    return datetime.now(UTC)


@frozen
class Caller:
    """The tenant and key that a request acts as."""

    tenant: str = DEFAULT_TENANT
    key_id: str = "admin"

    @property
    def is_admin(self) -> bool:
        return self.key_id == "admin"


@frozen
class Pin:
    """A message that stays in every prompt."""

    seq: int
    reason: Literal["manual", "keyword", "preference"]
    topic: str | None = None
    """What a preference is about, such as "format". A newer one on the same topic replaces it."""


@frozen
class Span:
    """The messages that `owner` wrote with `after < seq <= through`."""

    owner: str
    after: int
    through: int


@frozen
class Summary:
    """One version of what stands for a session's older messages."""

    text: str
    through_seq: int
    version: int
    tokens: int
    covered_tokens: int
    """The size of the messages that it stands for."""
    as_of: datetime
    """When the last of those messages was written."""
    chapters: tuple[Chapter, ...] = ()
    """Oldest first. After an erase one range has none, until the worker has read it again."""

    @classmethod
    def of(cls, chapters: Sequence[Chapter], *, covered_tokens: int, version: int = 0) -> "Summary":
        last = chapters[-1]
        tokens = joined_tokens(chapters)
        return cls(joined(chapters), last.through_seq, version, tokens, covered_tokens, last.as_of, tuple(chapters))


@frozen
class Session:
    """One conversation's settings, and where its log and summary stand."""

    id: str
    tenant: str
    model: str
    root_id: str
    """The first session of its family of forks."""
    surface: Surface = "sessions"
    system: str | None = None
    user: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    title: str | None = None
    """The one that was set. Until then, clients see the user's opening words."""
    external_id: str | None = None
    """The application's own id for it, unique in the tenant."""
    paused: bool = False
    """It takes no turns, while a person answers in the model's place."""
    options: dict[str, Any] = field(default_factory=dict)
    pins: tuple[Pin, ...] = ()
    parent_id: str | None = None
    fork_seq: int = 0
    """The last seq that it inherits."""
    base_id: str | None = None
    """The session that wrote the message at `fork_seq`: its parent, or one that its parent inherits from."""
    last_seq: int = 0
    history_tokens: int = 0
    version: int = 0
    """Rises with every change to history or settings. A turn commits only on the version that it read."""
    epoch: int = 0
    """Rises with every erase from its log. Whatever was derived under an older epoch is stale."""
    summary_version: int = 0
    """0 while there is no summary."""
    summary_through: int = 0
    summary_covered_tokens: int = 0
    created_at: datetime = field(default_factory=now)
    updated_at: datetime = field(default_factory=now)

    @property
    def is_fresh_fork(self) -> bool:
        """Whether its log is still just its parent's through `fork_seq`, as that was in the same epoch."""
        return self.fork_seq > 0 and self.version == 0

    def check_user(self, user: str | None) -> None:
        """Refuse a request that names another user than the session's."""
        if user and self.user not in (None, user):
            raise InvalidRequest(
                "This history belongs to another `user`. Start a new one for this user.",
                code="user_mismatch",
                param="user",
            )

    def with_messages(self, new: Sequence[StoredMessage], pins: tuple[Pin, ...]) -> "Session":
        """The session as it will be once `new` is committed."""
        tokens = self.history_tokens + sum(message.tokens for message in new)
        return replace(
            self, version=self.version + 1, last_seq=new[-1].seq, history_tokens=tokens, pins=pins, updated_at=now()
        )
