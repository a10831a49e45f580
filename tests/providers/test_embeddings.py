"""POST /v1/embeddings."""

import numpy as np
import openai
import pytest

from tests.support.model import Failure, bag_of_words

NAME = "text-embedding-3-small"


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}])
async def test_openais_client_gets_vectors_in_order_and_pays_for_them(start, provider, encoding):
    api = await start(
        openai_base_url=None, openai_api_key=None, providers={"q": {"base_url": provider.url, "kind": "qwen"}}
    )
    texts = [f"text {number}" for number in range(25)]
    async with (
        await api.for_tenant("shop", tokens_per_day=50) as shop,
        openai.AsyncOpenAI(base_url=f"{api.url}/v1", api_key=shop.key, max_retries=0) as client,
    ):
        answer = await client.embeddings.create(model=NAME, input=texts, dimensions=256, **encoding)
        with pytest.raises(openai.RateLimitError):
            await client.embeddings.create(model=NAME, input="More")
    assert np.allclose([row.embedding for row in answer.data], [bag_of_words(text) for text in texts])
    assert [(len(body["input"]), body["dimensions"]) for body in provider.embedding_requests] == [(10, 256)] * 2 + [
        (5, 256)
    ]
    totals = (await api.ok("GET", "/admin/usage", params={"tenant": "shop", "kind": "embedding"}))["totals"]
    assert totals["spent"]["input_tokens"] == answer.usage.prompt_tokens == 75
    assert totals["spent"]["cost"] == pytest.approx(75 * 0.02 / 1e6)
    assert totals["saved"]["tokens"] == 0


@pytest.mark.on("embedded")
async def test_bad_input_is_refused_here_and_a_passing_failure_is_tried_again(start, provider):
    api = await start(upstream_retries=1)
    for body in (
        {"input": []},
        {"input": ""},
        {"input": ["a"] * 2049},
        {"input": [None]},
        {"input": "a", "api_base": "b"},
    ):
        assert (await api.post("/v1/embeddings", json={"model": NAME} | body)).status_code == 400
    assert not provider.embedding_requests
    answers = [Failure(503, headers={"retry-after": "0"}), [1.0, 0.5]]
    provider.embed = lambda text: answers.pop(0)
    assert (await api.ok("POST", "/v1/embeddings", {"model": NAME, "input": "a"}))["data"][0]["embedding"] == [1, 0.5]
