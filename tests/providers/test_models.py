import asyncio
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from service.conversation.errors import InvalidRequest, Misconfigured, UpstreamFailed
from service.conversation.replies import Usage
from service.conversation.settings import Settings, load_settings
from service.conversation.settings.providers import ModelEntry
from service.providers.local import local_model
from service.providers.profiles import GENERIC, kind_at, profile_for
from tests.providers.calls import assistant, call_for, serving, user
from tests.support.model import Failure, ScriptedModel, bag_of_words, tool_call

MILLION = Usage(1_000_000, 1_000_000, cached_tokens=500_000)


async def test_the_default_model(provider, connect):
    assert await connect(model="mine").name(None) == "mine"
    provider.listed = [{"id": "only"}, {"id": "nomic-embed-text"}]
    assert await connect().name(None) == "only"
    assert await connect(openai_base_url=None, openai_api_key="key").name("default") == "gpt-6-luna"
    provider.listed = [{"id": "one"}, {"id": "two"}]
    with pytest.raises(Misconfigured, match=r"LONGTALK_MODEL.*one, two"):
        await connect().name(None)


async def test_without_a_provider_prompts_can_be_built_but_not_sent(connect):
    models = connect(openai_base_url=None)
    await models.warm()
    model = await models.get(await models.name("gpt-4o-mini"))
    assert (model.window, await models.names()) == (128_000, [])
    for failing in (models.name(None), model.complete(call_for(model))):
        with pytest.raises(Misconfigured, match=r"OPENAI_API_KEY.*--local-model"):
            await failing


@pytest.mark.parametrize(
    "routes",
    [
        {"/v1/models": {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 3000}]}},
        {"/v1/models": {"data": [{"id": "m", "context_length": 3000}]}},
        {"/v1/models": {"data": [{"id": "m.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 3000}}]}},
        {
            "/v1/models": {"data": [{"id": "m", "owned_by": "llamacpp", "meta": {"n_ctx_train": 8192}}]},
            "/props": {"default_generation_settings": {"n_ctx": 3000}},
        },
        {
            "/v1/models": {"data": [{"id": "m:latest", "owned_by": "library"}]},
            "/api/ps": {"models": [{"name": "m:latest", "context_length": 3000}]},
        },
        {
            "/v1/models": {"data": [{"id": "m:latest", "owned_by": "library"}]},
            "/api/show": {"parameters": "num_ctx    3000", "model_info": {"llama.context_length": 131072}},
        },
    ],
    ids=["vllm", "openrouter", "llamacpp", "llamacpp-props", "ollama-loaded", "ollama-modelfile"],
)
async def test_the_window_is_asked_of_the_provider(connect, routes):
    async with serving(routes) as url:
        assert (await connect(openai_base_url=url).get("m")).window == 3000


async def test_ollamas_window_is_its_own_and_not_the_models(provider, connect):
    provider.listed = [{"id": "gpt-oss-20b", "owned_by": "library"}]
    models = connect()
    assert (await models.get("gpt-oss-20b")).window == 4096
    assert models.price("gpt-oss-20b", MILLION) is None


async def test_the_table_beats_the_setting_beats_the_list_beats_the_catalog(connect):
    models = connect(context_window=2000, models={"gpt-4o": {"context_window": 1000}})
    assert [(await models.get(name)).window for name in ("gpt-4o", "gpt-4o-mini")] == [1000, 2000]
    assert [(await connect().get(name)).window for name in ("gpt-4o-mini", "gpt-4o")] == [8192, 128_000]


async def test_an_unknown_window_is_never_guessed(provider, connect):
    provider.listed = [{"id": "mystery"}]
    with pytest.raises(Misconfigured, match="LONGTALK_CONTEXT_WINDOW"):
        await connect().get("mystery")
    with pytest.raises(InvalidRequest, match=r"lists no model 'typo'.*LONGTALK_CONTEXT_WINDOW"):
        await connect().get("typo")


async def test_an_outage_during_the_look_up_is_not_remembered(provider, connect):
    models, provider.listed = connect(), Failure(503)
    with pytest.raises(UpstreamFailed):
        await models.get("mystery")
    provider.listed = [{"id": "mystery", "max_model_len": 500}]
    first, second = await asyncio.gather(models.get("mystery"), models.get("mystery"))
    assert first is second
    assert first.window == 500


async def test_providers_side_by_side_each_get_only_their_own_key(provider, connect, monkeypatch):
    for name in ("OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer ambient\nX-Secret: ambient")
    monkeypatch.setenv("SECOND_KEY", "second")
    async with ScriptedModel() as second, ScriptedModel() as keyless:
        models = connect(
            providers={
                "second": {"base_url": second.url, "api_key_env": "SECOND_KEY"},
                "keyless": {"base_url": keyless.url, "models": ["gpt-4.1*"]},
            },
            models={"fast": {"provider": "second", "upstream_name": "my-deployment", "same_as": "gpt-5"}},
        )
        for name in ("fast", "gpt-4.1-mini"):
            model = await models.get(name)
            await model.complete(call_for(model, cap=50))
        assert await models.names() == ["gpt-4o-mini", "fast"]
        assert (await models.counter("fast")).exact
    assert second.requests == [{"model": "my-deployment", "messages": [user("Hello")], "max_completion_tokens": 50}]
    assert second.headers["authorization"] == "Bearer second"
    assert "ambient" not in str([*second.headers.values(), *keyless.headers.values()])
    assert (len(keyless.requests), provider.requests) == (1, [])


@pytest.mark.parametrize("name", ["other", "", "allowed\n", "allowed" * 99])
async def test_callers_choose_only_among_configured_models(provider, connect, name):
    models = connect(openai_base_url=None, providers={"only": {"base_url": provider.url, "models": ["allowed*"]}})
    assert await models.name("allowed-1") == "allowed-1"
    with pytest.raises(InvalidRequest) as caught:
        await models.name(name)
    assert caught.value.code == "model_not_found"


async def test_a_missing_key_names_its_variable(provider, connect):
    table = {"only": {"base_url": provider.url, "api_key_env": "UNSET_PROVIDER_KEY"}}
    with pytest.raises(Misconfigured, match="UNSET_PROVIDER_KEY"):
        await connect(openai_base_url=None, providers=table).get("gpt-4o-mini")


async def test_any_name_is_counted_without_a_provider_or_a_download(provider, connect):
    models = connect()
    assert not (await models.counter("Qwen/Qwen3-8B")).exact
    prompts = [(await models.counter(name)).prompt([user("Hello")], {}) for name in ("gpt-4o", "gpt-5", "o4-mini")]
    assert prompts == [8, 7, 7]
    assert not provider.headers


def test_prices(connect):
    models = connect(models={"mine": {"price": {"input": 2, "cached_input": 1, "output": 10}}})
    assert models.price("mine", MILLION) == pytest.approx(11.5)
    assert models.price("gpt-4o-mini-2024-07-18", MILLION) == pytest.approx(0.075 + 0.0375 + 0.6)
    assert models.price("mystery", MILLION) is None
    small, large = (models.price("claude-sonnet-4-5", Usage(tokens)) / tokens for tokens in (1000, 300_000))
    assert large == pytest.approx(2 * small)


async def test_embeddings_come_in_order_across_batches(provider, connect):
    texts = [f"text {number}" for number in range(100)] + [""]
    vectors, usage = await connect().embed("text-embedding-3-small", texts)
    assert np.allclose(vectors, [bag_of_words(text) for text in texts])
    assert usage.prompt_tokens > 200
    provider.embed = lambda text: [1.0] * len(text)
    with pytest.raises(UpstreamFailed):
        await connect().embed("ragged", ["a", "bb"])


async def test_profiles_of_reasoning_models(connect):
    gpt5, gpt4 = [(await connect().get(name)).profile for name in ("openai/gpt-5.4-mini", "gpt-4o")]
    assert (gpt5.summary_temperature, gpt5.logprobs, gpt5.max_input_tokens) == (None, False, 272_000)
    assert (gpt4.summary_temperature, gpt4.logprobs, gpt4.max_input_tokens) == (0.2, True, None)
    assert profile_for("gpt-5", GENERIC, ModelEntry(summary_temperature=1)).summary_temperature == 1


@pytest.mark.parametrize(
    ("url", "name", "replayed"),
    [
        ("https://api.openai.com/v1", "gpt-4o", set()),
        ("https://shop.openai.azure.com/openai/v1", "gpt-4o", set()),
        ("https://api.deepseek.com", "deepseek-flash", {"reasoning_content"}),
        ("https://ws-1.eu-central-1.maas.aliyuncs.com/compatible-mode/v1", "qwen3.7-plus", set()),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "gemini-pro-latest", {"extra_content"}),
    ],
)
async def test_hosted_models_are_known_and_replay_their_own_fields(provider, connect, url, name, replayed):
    table = {"only": {"base_url": provider.url, "kind": kind_at(url).name}}
    model = await connect(openai_base_url=None, providers=table).get(name)
    called = assistant(None, tool_calls=[tool_call("f") | {"extra_content": {}}], reasoning_content="Hm.")
    sent = model.format([user("Hello"), called])[1]
    assert {*sent, *sent["tool_calls"][0]} & {"reasoning_content", "extra_content"} == replayed
    assert model.window >= 64_000
    assert not provider.headers


def test_the_example_file_loads():
    example = Path(__file__).parents[2] / "longtalk.example.toml"
    settings = Settings(**tomllib.loads(example.read_text("utf-8")))
    assert settings.model in settings.models


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ('[models.a]\nprovider = "nobody"', "nobody"),
        ('[providers.a]\nbase_url = "localhost:8000"', "providers.a.base_url"),
        ('[providers.a]\nbase_url = "http://localhost"\napi_key_env = "sk-secret"', "api_key_env"),
    ],
)
def test_a_bad_table_is_refused_without_quoting_a_key(tmp_path, monkeypatch, written, words):
    (tmp_path / "longtalk.toml").write_text(written)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Misconfigured, match=words) as caught:
        load_settings()
    assert "sk-secret" not in caught.value.message


def test_a_local_model_without_the_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(Misconfigured, match=r"longtalk\[local\]"), local_model("any"):
        pass
