"""Vectors from an OpenAI-compatible embeddings endpoint."""

from base64 import b64decode
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from service.conversation.jsontext import loads
from service.conversation.replies import Usage
from service.providers.adapters.reader import WRONG_SHAPE, garbage, read_openai_usage
from service.providers.refusals import Refusal
from service.providers.upstream import Upstream
from service.tokens.estimate import EstimateCounter


async def embed(upstream: Upstream, model: str, texts: Sequence[str]) -> tuple[NDArray[np.float32], Usage]:
    """One row for each text."""
    batches: list[NDArray[np.float32]] = []
    tokens, estimated = 0, False
    size = upstream.kind.embedding_batch
    for start in range(0, len(texts), size):
        batch = [text or " " for text in texts[start : start + size]]  # Providers refuse an empty text.
        # Not every provider knows base64, which is a quarter of the size and far quicker to read.
        encoding = "base64" if upstream.kind.name in ("openai", "azure") else "float"
        try:
            raw = await upstream.fetch(
                "/embeddings", orjson.dumps({"model": model, "input": batch, "encoding_format": encoding})
            )
        except Refusal as refusal:
            raise upstream.explain(refusal, batch) from None
        vectors, usage = _read(raw, len(batch))
        if batches and vectors.shape[1] != batches[0].shape[1]:
            raise garbage()
        batches.append(vectors)
        tokens += usage.prompt_tokens if usage else sum(map(EstimateCounter().text, batch))
        estimated |= usage is None
    return np.concatenate(batches) if batches else np.zeros((0, 0), np.float32), Usage(tokens, estimated=estimated)


def _read(raw: bytes, count: int) -> tuple[NDArray[np.float32], Usage | None]:
    try:
        answer = loads(raw)
        rows = sorted(answer["data"], key=lambda row: row.get("index") or 0)
        vectors = np.array([_vector(row["embedding"]) for row in rows], np.float32)
    except WRONG_SHAPE:
        raise garbage() from None
    if vectors.ndim != 2 or len(vectors) != count or not vectors.size or not np.isfinite(vectors).all():
        raise garbage()
    return vectors, read_openai_usage(answer.get("usage"))


def _vector(embedding: Any) -> Any:
    return np.frombuffer(b64decode(embedding), "<f4") if isinstance(embedding, str) else embedding
