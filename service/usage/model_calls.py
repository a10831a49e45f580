"""The model calls that Longtalk makes for itself, as for summaries and audits.

Each is counted, held to the payer's quota, traced, and recorded under the payer's key.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from service.conversation.errors import Unavailable, UpstreamTimeout
from service.conversation.messages import Message
from service.conversation.replies import Call, Reply, Usage
from service.conversation.sessions import Session
from service.providers.embedders import Embedder, Vectors
from service.providers.model import Model
from service.providers.tracing import traced
from service.tokens.estimate import EstimateCounter
from service.usage.allowances import Allowances
from service.usage.ledger import CallKind, Ledger
from service.usage.payer import current_payer


class ModelCalls:
    """Both calls raise `QuotaExceeded`, and send nothing, when the payer has no tokens left."""

    def __init__(self, ledger: Ledger, allowances: Allowances) -> None:
        self._allowances = allowances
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
        async with self._allowances.reserve(current_payer().key_id, session, call.prompt_tokens + (output_cap or 0)):
            try:
                reply = await traced(model, session.id, lambda: model.complete(call))
            finally:
                for used in call.discarded:
                    with suppress(Unavailable):
                        await self._record(session, kind, model.name, used)
            await self._record(session, kind, model.name, reply.usage)
        return reply

    async def embed(
        self, session: Session, embedder: Embedder, texts: Sequence[str], seconds: float | None = None
    ) -> Vectors:
        """One row for each text. Raises TimeoutError if a call takes longer than `seconds`."""
        return np.concatenate([await self._embed(session, embedder, part, seconds) for part in embedder.batches(texts)])

    async def _embed(
        self, session: Session, embedder: Embedder, texts: Sequence[str], seconds: float | None
    ) -> Vectors:
        source, _, name = embedder.name.partition(":")
        if source == "local":  # Nobody bills for it.
            return (await asyncio.wait_for(embedder.embed(texts), seconds))[0]
        estimate = Usage(sum(map(EstimateCounter().text, texts)), estimated=True)
        async with self._allowances.reserve(current_payer().key_id, session, estimate.prompt_tokens):
            try:
                vectors, used = await asyncio.wait_for(embedder.embed(texts), seconds)
            except (TimeoutError, UpstreamTimeout, asyncio.CancelledError):
                # The provider finishes a call that nobody waits for, and bills it.
                with suppress(Unavailable):
                    await self._record(session, "embedding", name, estimate)
                raise
            if used.prompt_tokens:
                await self._record(session, "embedding", name, used)
        return vectors

    async def _record(self, session: Session, kind: CallKind, model: str, used: Usage) -> None:
        payer = current_payer()
        payer.has_unsaved_calls = True
        await self._ledger.record(session, kind, model, used, payer.key_id)
