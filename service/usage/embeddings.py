"""An embedding call that reaches the books, for recall and the response cache alike."""

import asyncio
from collections.abc import Sequence

from service.conversation.sessions import Session
from service.providers.embedders import Embedder, Vectors
from service.usage.ledger import Ledger


async def embed_and_record(
    embedder: Embedder, ledger: Ledger, session: Session, texts: Sequence[str], seconds: float | None
) -> Vectors:
    async with asyncio.timeout(seconds):
        vectors, used = await embedder.embed(texts)
    if used.prompt_tokens:
        await ledger.record(session, "embedding", embedder.name.partition(":")[2], used)
    return vectors
