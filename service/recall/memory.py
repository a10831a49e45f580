"""Long-term memory: what the turn pipeline, the search route and the worker call."""

from collections.abc import Sequence
from typing import Any

from service.conversation.messages import Passage, StoredMessage
from service.conversation.options import ContextOptions
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.providers.embedders import Embedder
from service.tokens.counter import TokenCounter


class Memory:
    def __init__(self, settings: Settings, database: Any, log: Any, embedder: Embedder | None, ledger: Any) -> None:
        pass

    async def passages(
        self,
        session: Session,
        *,
        recent: Sequence[StoredMessage],
        new: Sequence[StoredMessage],
        options: ContextOptions,
        room: int,
        counter: TokenCounter,
    ) -> Sequence[Passage]:
        return ()

    def index_due(self, session: Session, last_seq: int, options: ContextOptions) -> bool:
        return False

    async def index(self, session: Session) -> None:
        pass

    async def maintain(self) -> None:
        pass
