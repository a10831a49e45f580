"""The model calls that Longtalk makes for itself, as for summaries and audits. Each is counted, traced and recorded."""

import asyncio
from collections.abc import Sequence
from typing import Any

from service.conversation.messages import Message
from service.conversation.replies import Call, Reply
from service.conversation.sessions import Session
from service.providers.embedders import Embedder, Vectors
from service.providers.model import Model
from service.providers.tracing import traced
from service.usage.ledger import CallKind, Ledger


class ModelCalls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def complete(
        self,
        session: Session,
        kind: CallKind,
        model: Model,
        messages: Sequence[Message],
        params: dict[str, Any] | None = None,
        output_cap: int | None = None,
    ) -> Reply:
        """The usage is recorded before the reply is returned, so a reply that the caller discards is still paid for."""
        sent, params = model.format(messages), params or {}
        call = Call(sent, model.counter.prompt(sent, params), params, output_cap, model.counter.name)
        reply = await traced(model, session.id, lambda: model.complete(call))
        await self._ledger.record(session, kind, model.name, reply.usage)
        return reply

    async def embed(
        self, session: Session, embedder: Embedder, texts: Sequence[str], seconds: float | None = None
    ) -> Vectors:
        """One row for each text. Raises TimeoutError after `seconds`."""
        async with asyncio.timeout(seconds):
            vectors, used = await embedder.embed(texts)
        if used.prompt_tokens:
            await self._ledger.record(session, "embedding", embedder.name.partition(":")[2], used)
        return vectors
