"""The response cache: what the turn pipeline and the worker call."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from service.conversation.messages import StoredMessage
from service.conversation.options import CacheOptions
from service.conversation.replies import Call, Reply
from service.conversation.sessions import Caller, Session
from service.conversation.settings import Settings
from service.providers.embedders import Embedder


@dataclass(frozen=True, slots=True)
class Question:
    caller: Caller
    session: Session
    options: CacheOptions
    model: str
    system: str | None
    new: Sequence[StoredMessage]
    params: Mapping[str, Any]
    output_cap: int | None
    background: str | None
    has_history: bool
    call: Call


@dataclass(frozen=True, slots=True)
class Outcome:
    reply: Reply
    report: dict[str, Any]
    writes: Sequence[Any] = ()
    owes_job: bool = False


class ResponseCache:
    def __init__(self, settings: Settings, database: Any, models: Any, embedder: Embedder | None, ledger: Any) -> None:
        pass

    async def answer(self, question: Question, generate: Callable[[], Awaitable[Reply]]) -> Outcome:
        return Outcome(await generate(), {"hit": False, "reason": "no_match"})

    async def work(self, session: Session) -> None:
        pass

    async def maintain(self) -> None:
        pass
