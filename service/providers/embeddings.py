"""Vectors from an OpenAI-compatible embeddings endpoint."""

import asyncio
from base64 import b64decode
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from service.concurrency.offload import offload_if_large
from service.conversation.errors import UpstreamFailed
from service.conversation.jsontext import loads
from service.conversation.replies import Usage
from service.providers.adapters.reader import WRONG_SHAPE, garbage, read_openai_usage
from service.providers.refusals import Refusal
from service.providers.retries import seconds_before_retry
from service.providers.upstream import Upstream
from service.tokens.estimate import EstimateCounter

Input = str | list[int]
"""A text, or its tokens."""


class Batch(NamedTuple):
    vectors: NDArray[np.float32]
    """One row for each input."""
    usage: Usage


async def embed(upstream: Upstream, model: str, texts: Sequence[str]) -> Batch:
    """Without retries, since a turn may be waiting and a job has its own."""
    texts = [text or " " for text in texts]  # Providers refuse an empty text.
    batches = [batch async for batch in embed_batches(upstream, model, texts, {}, retries=0)]
    vectors = np.concatenate([batch.vectors for batch in batches]) if batches else np.zeros((0, 0), np.float32)
    tokens = sum(batch.usage.prompt_tokens for batch in batches)
    return Batch(vectors, Usage(tokens, estimated=any(batch.usage.estimated for batch in batches)))


async def embed_batches(
    upstream: Upstream, model: str, inputs: Sequence[Input], params: Mapping[str, Any], retries: int
) -> AsyncIterator[Batch]:
    """One for each call that the provider's limit makes necessary."""
    # Not every provider knows base64, which is a quarter of the size and far quicker to read.
    encoding = "base64" if upstream.kind.name in ("openai", "azure") else "float"
    size, width = upstream.kind.embedding_batch, None
    for start in range(0, len(inputs), size):
        part = inputs[start : start + size]
        payload = orjson.dumps({**params, "model": model, "input": part, "encoding_format": encoding})
        raw = await _fetch(upstream, payload, part, retries)
        batch = await offload_if_large(len(raw) // 10, partial(_read, raw, part))  # Parsing is quicker than tokenising.
        if batch.vectors.shape[1] != (width := width or batch.vectors.shape[1]):
            raise garbage()
        yield batch


def estimated_usage(inputs: Sequence[Input]) -> Usage:
    counter = EstimateCounter()
    return Usage(sum(counter.text(each) if isinstance(each, str) else len(each) for each in inputs), estimated=True)


async def _fetch(upstream: Upstream, payload: bytes, inputs: Sequence[Input], retries: int) -> bytes:
    retried = 0
    while True:
        try:
            return await upstream.fetch("/embeddings", payload)
        except (Refusal, UpstreamFailed) as error:
            if (wait := seconds_before_retry(error, retried, retries)) is None:
                texts = [each for each in inputs if isinstance(each, str)]
                raise upstream.explain(error, texts) if isinstance(error, Refusal) else error from None
        await asyncio.sleep(wait)
        retried += 1


def _read(raw: bytes, inputs: Sequence[Input]) -> Batch:
    try:
        answer = loads(raw)
        rows = sorted(answer["data"], key=lambda row: row.get("index") or 0)
        vectors = np.array([_vector(row["embedding"]) for row in rows], np.float32)
    except WRONG_SHAPE:
        raise garbage() from None
    if vectors.ndim != 2 or len(vectors) != len(inputs) or not vectors.size or not np.isfinite(vectors).all():
        raise garbage()
    usage = read_openai_usage(answer.get("usage"))
    return Batch(vectors, Usage(usage.prompt_tokens) if usage else estimated_usage(inputs))


def _vector(embedding: Any) -> Any:
    return np.frombuffer(b64decode(embedding), "<f4") if isinstance(embedding, str) else embedding
