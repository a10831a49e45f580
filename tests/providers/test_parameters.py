"""What refusals teach about a model's parameters and API."""

import pytest

from service.conversation.errors import InvalidRequest
from service.conversation.settings.providers import ModelEntry
from service.providers.facts import facts_for
from service.providers.profiles import KINDS, profile_for
from tests.providers.calls import assistant, call_for, plain, streamed, user
from tests.support.model import Failure, tool_call


@pytest.mark.parametrize(
    ("field", "words"),
    [
        ("temperature", "`temperature` is deprecated for this model."),
        ("temperature", "invalid temperature: only 1 is allowed for this model"),
        ("stream_options", "body.stream_options: Extra inputs are not permitted"),
        ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
    ],
)
async def test_a_refused_parameter_costs_one_round_trip_once(provider, chat, field, words):
    provider.respond = lambda body: Failure(400, words) if field in body else "Okay."
    for _ in range(2):
        await streamed(chat, call_for(chat, cap=50, temperature=0.2, top_p=0.9))
    assert [field in body for body in provider.requests] == [True, False, False]
    assert provider.requests[-1]["top_p"] == 0.9


async def test_a_callers_bad_value_is_the_callers_and_teaches_nothing(provider, chat):
    provider.say(Failure(400, "Invalid 'temperature': expected a value <= 2."), Failure(400, "Unsupported: tools"))
    for params in ({"temperature": 5}, {"tools": [{"type": "function", "function": {"name": "f"}}]}):
        with pytest.raises(InvalidRequest):
            await plain(chat, call_for(chat, **params))
    await plain(chat, call_for(chat, temperature=1))
    assert [body.get("temperature") for body in provider.requests] == [5, None, 1]


async def test_a_gateway_without_the_responses_api_keeps_its_own_explanation(provider, chat):
    provider.say(Failure(400, "Function tools are not supported here. To use them, use /v1/responses."))
    with pytest.raises(InvalidRequest, match="Function tools"):
        await plain(chat, call_for(chat))
    assert (await plain(chat, call_for(chat))).message == assistant("Okay.")


async def test_mistral_gets_its_own_call_ids_and_no_stream_options(provider, connect):
    table = {"only": {"base_url": provider.url, "kind": "mistral"}}
    model = await connect(openai_base_url=None, providers=table).get("mistral-small-latest")
    result = {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"}
    await streamed(model, call_for(model, [user("Hi"), assistant(None, tool_calls=[tool_call("f")]), result]))
    [sent] = provider.requests
    assert "stream_options" not in sent
    assert (len(call_id := sent["messages"][2]["tool_call_id"]), call_id.isalnum()) == (9, True)


@pytest.mark.parametrize(
    ("kind", "name", "api"),
    [
        ("openai", "gpt-6-luna", "responses"),
        ("azure", "gpt-5.5-pro", "responses"),
        ("openai", "gpt-5.3-codex", "responses"),
        ("openai", "gpt-5.4-mini", "chat"),
        ("anthropic", "claude-haiku-4-5", "anthropic"),
        ("openrouter", "openai/gpt-6-luna", "chat"),
        ("generic", "claude-sonnet-5-6", "chat"),
    ],
)
def test_the_api_follows_the_kind_and_the_model(kind, name, api):
    assert profile_for(name, KINDS[kind], ModelEntry(), facts_for(name)).api == api
    assert profile_for(name, KINDS[kind], ModelEntry(api="chat"), facts_for(name)).api == "chat"


@pytest.mark.parametrize("name", ["claude-opus-4-7", "claude-sonnet-5-6", "kimi-k2.6", "kimi-k3", "glm-5.3"])
def test_summaries_get_no_temperature_and_room_to_think(name):
    profile = profile_for(name, KINDS["generic"], ModelEntry(), facts_for(name))
    assert (profile.summary_temperature, profile.reasoning) == (None, True)
