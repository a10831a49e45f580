"""What `routes` times, in order. `{name}` stands for a seeded session, or for what an earlier step kept."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from benchmarks.speed.import_files import FORMATS
from benchmarks.speed.provider import MODEL
from benchmarks.speed.seeding import HEAVY_USER
from benchmarks.speed.surfaces import CHAT, RESPONSE
from benchmarks.speed.text import Writer

Names = Mapping[str, Any]

_EMBEDDER = "text-embedding-3-small"


@dataclass(frozen=True)
class Step:
    action: str
    """A method and path, or a command line."""
    body: Any = None
    """A request's JSON or bytes, or a command's input; or a function of the names that gives it."""
    note: str = ""
    keeps: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    """Names to take from the answer."""
    times_worker: bool = False
    interrupts: "Step | None" = None
    """Starts a turn first, whose reply the provider holds open."""
    is_refused: bool = False
    """The tour has nothing for it to act on, so a 4xx is what is timed."""

    @property
    def name(self) -> str:
        return f"`{self.action}`" + (f", {self.note}" if self.note else "")


COPY = Step("longtalk copy-to-postgres")
"""For an embedded store, once its service has stopped."""


def _id(name: str, key: str = "id") -> dict[str, Callable[[Any], Any]]:
    return {name: lambda answer: answer[key]}


def repeated(writer: Writer) -> list[Step]:
    """One round. It erases most of what it makes, so the store keeps its size."""
    return [*_lists(), *_sessions(writer), *_users(writer), *_admin(writer), *_openai(writer), *_detached(writer)]


def once(writer: Writer, imported: int) -> list[Step]:
    """Too slow to repeat, or destructive. Each foreign file holds `imported` messages."""
    messages = writer.dialogue(imported)
    importing = "longtalk import - --user guest --no-summarise"
    return [
        *_commands(writer),
        Step("longtalk export {long} -o long.jsonl"),
        Step("longtalk export {long} -o long.csv"),
        Step("longtalk export -o all.jsonl"),
        Step("longtalk import long.jsonl --user guest --no-summarise", times_worker=True),
        Step("longtalk import long.csv --user guest --no-summarise"),
        *(Step(importing, write(messages), name) for name, write in FORMATS.items()),
        Step("DELETE /v1/users/guest", note="all that was imported"),
        Step("POST /admin/sessions/{long}/summary/rebuild", times_worker=True),
        Step("GET /v1/sessions/{long}/messages?limit=1", keeps=_id("oldest", "first_id")),
        Step("DELETE /v1/sessions/{long}/messages/{oldest}", times_worker=True),
        Step(f"DELETE /v1/users/{HEAVY_USER}"),
        Step("DELETE /v1/sessions/{long}"),
    ]


def _lists() -> list[Step]:
    """A filter that matches nothing is the worst case, since no page fills early."""
    return [
        Step("GET /v1/sessions"),
        Step("GET /v1/sessions?limit=1000"),
        Step("GET /v1/sessions?sort=updated_at"),
        Step(f"GET /v1/sessions?user={HEAVY_USER}"),
        Step(f"GET /v1/sessions?user={HEAVY_USER}&sort=updated_at"),
        Step("GET /v1/sessions?metadata[channel]=web"),
        Step("GET /v1/sessions?metadata[ticket]=none"),
        Step("GET /v1/sessions?external_id=none"),
        Step("GET /v1/sessions?paused=true"),
        Step("GET /admin/sessions"),
        Step("GET /admin/sessions?sort=updated_at"),
        Step("GET /admin/sessions?q=no-such-text"),
        Step("GET /admin/sessions?model=no-such-model"),
        Step(f"GET /admin/sessions?user={HEAVY_USER}"),
    ]


def _sessions(writer: Writer) -> list[Step]:
    query, records = writer.text(6), [{"session": {"user": "guest"}}, *({"message": m} for m in writer.dialogue(1000))]
    return [
        Step("GET /healthz"),
        Step("GET /readyz"),
        Step("GET /console/"),
        Step("GET /openapi.json"),
        Step("GET /v1/sessions/{long}"),
        Step("PATCH /v1/sessions/{long}", {"metadata": {"topic": query}}),
        Step("GET /v1/sessions/{long}/messages?order=desc", keeps=_id("recent", "last_id")),
        Step("GET /v1/sessions/{long}/messages?limit=1000&after={middle}"),
        Step("GET /v1/sessions/{long}/messages/{recent}"),
        Step("PATCH /v1/sessions/{long}/messages/{recent}", {"pinned": False}),
        Step("POST /v1/sessions/{long}/context", {"content": writer.text()}),
        Step("POST /v1/sessions/{long}/turns", {"content": writer.text()}),
        Step("POST /v1/sessions/{long}/messages", {"messages": writer.dialogue(2)}, "2 messages"),
        Step("POST /v1/search", lambda names: {"query": query, "session": names["long"]}, "the long session"),
        Step("POST /v1/search", {"query": query, "user": HEAVY_USER}, "the heavy user"),
        Step("POST /v1/tokens/count", {"messages": writer.dialogue(100)}, "100 messages"),
        Step("POST /v1/sessions/{long}/fork", lambda names: {"through_seq": names["middle"]}, "midway", _id("fork")),
        Step("POST /v1/sessions/{fork}/turns", {"content": writer.text()}),
        Step("DELETE /v1/sessions/{fork}"),
        Step("POST /v1/sessions", {"user": "guest"}, keeps=_id("new")),
        Step("POST /v1/sessions/{new}/messages", {"messages": writer.dialogue(1000)}, "1,000", _id("last", "last_id")),
        Step("DELETE /v1/sessions/{new}/messages/{last}"),
        Step("POST /v1/import", b"\n".join(map(orjson.dumps, records)), "1,000 messages"),
        Step("GET /v1/export?session={short}"),
        Step(f"GET /v1/export?user={HEAVY_USER}"),
        Step("DELETE /v1/users/guest"),
    ]


def _users(writer: Writer) -> list[Step]:
    user = f"/v1/users/{HEAVY_USER}"
    return [
        Step(f"POST {user}/profile", {"text": writer.text(12)}, keeps=_id("entry")),
        Step(f"GET {user}/profile"),
        Step(f"PATCH {user}/profile/{{entry}}", {"text": writer.text(12)}),
        Step(f"DELETE {user}/profile/{{entry}}"),
        Step(f"POST {user}/tokens", {}),
        Step(f"POST {user}/tokens/revoke"),
    ]


def _admin(writer: Writer) -> list[Step]:
    return [
        Step("GET /metrics"),
        Step("GET /admin/sessions/{long}"),
        Step("GET /admin/sessions/{long}/summary"),
        Step("GET /admin/sessions/{long}/summaries"),
        Step("PUT /admin/sessions/{short}/summary", {"text": writer.text()}),
        Step("GET /admin/sessions/{long}/turns?order=desc", keeps=_id("turn", "first_id")),
        Step("GET /admin/sessions/{long}/turns/{turn}"),
        Step("GET /admin/sessions/{long}/turns/{turn}/prompt"),
        Step("GET /admin/sessions/{long}/turns/{turn}/summary"),
        Step("GET /admin/sessions/{long}/growth"),
        Step("POST /admin/sessions/{long}/search", {"query": writer.text(3)}),
        Step("GET /admin/summaries"),
        Step("GET /admin/jobs"),
        Step("POST /admin/jobs/retry"),
        Step("POST /admin/jobs/{long}:summary/retry", note="which has not failed", is_refused=True),
        Step("GET /admin/usage"),
        Step("GET /admin/usage?group_by=user"),
        Step(f"GET /admin/usage?user={HEAVY_USER}"),
        Step("GET /admin/usage?group_by=session&sort=tokens"),
        Step("POST /admin/keys", {"tenant": "other"}, keeps=_id("key")),
        Step("GET /admin/keys"),
        Step("DELETE /admin/keys/{key}"),
        Step("POST /v1/sessions", {"cache": {"mode": "exact"}}, "with a cache", _id("cached")),
        Step("POST /v1/sessions/{cached}/turns", {"content": writer.text()}),
        Step("GET /admin/cache", keeps=_id("entry", "first_id")),
        Step("GET /admin/cache/{entry}"),
        Step("POST /admin/cache/{entry}/wrong"),
        Step("DELETE /admin/cache/{entry}"),
        Step("DELETE /admin/cache"),
    ]


def _openai(writer: Writer) -> list[Step]:
    said = writer.text()

    def in_long(names: Names) -> dict[str, Any]:
        return RESPONSE | {"conversation": names["long_conversation"], "input": said}

    return [
        *(
            Step("POST /v1/embeddings", {"model": _EMBEDDER, "input": [said] * count}, f"{count} texts")
            for count in (50, 500)
        ),
        Step("GET /v1/models"),
        Step("GET /v1/models/{model}"),
        Step("POST /v1/chat/completions", CHAT | {"messages": writer.dialogue(21)}, "a new history"),
        Step("GET /v1/conversations/{long_conversation}"),
        Step("GET /v1/conversations/{long_conversation}/items", keeps=_id("item", "last_id")),
        Step("GET /v1/conversations/{long_conversation}/items/{item}"),
        Step("POST /v1/responses/input_tokens", in_long, "the long session"),
        Step("POST /v1/responses", in_long, "the long session", _id("response")),
        Step("GET /v1/responses/{response}"),
        Step("GET /v1/responses/{response}/input_items"),
        Step("DELETE /v1/responses/{response}"),
        Step("POST /v1/responses/compact", {"model": MODEL, "input": writer.dialogue(100)}, "100 messages"),
        Step("POST /v1/conversations", {}, keeps=_id("conversation")),
        Step("POST /v1/conversations/{conversation}", {"metadata": {"topic": "delivery"}}),
        Step(
            "POST /v1/conversations/{conversation}/items", {"items": writer.dialogue(20)}, keeps=_id("item", "last_id")
        ),
        Step("DELETE /v1/conversations/{conversation}/items/{item}"),
        Step("DELETE /v1/conversations/{conversation}"),
    ]


def _detached(writer: Writer) -> list[Step]:
    said = writer.text()
    background = Step(
        "POST /v1/responses",
        lambda names: RESPONSE | {"conversation": names["long_conversation"], "input": said, "background": True},
        "in the background",
        _id("response"),
    )
    return [
        Step("POST /v1/sessions/{long}/turns", {"content": said, "stream": True, "detach": True}, "detached"),
        Step("GET /v1/sessions/{long}/stream"),
        Step("POST /v1/sessions/{long}/cancel", interrupts=background),
        Step("POST /v1/responses/{response}/cancel", interrupts=background),
        Step("GET /v1/responses/{response}?stream=true"),
    ]


def _commands(writer: Writer) -> list[Step]:
    return [
        Step("longtalk --help"),
        Step("longtalk migrate"),
        Step("longtalk doctor"),
        Step("longtalk keys create --json", keeps=_id("key")),
        Step("longtalk keys list"),
        Step("longtalk keys revoke {key}"),
        Step("longtalk chat {long}", f"{writer.text()}\n".encode(), "one turn"),
        Step("longtalk export {short}"),
    ]
