from copy import deepcopy
from itertools import pairwise

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.conversation.messages import PRIVATE_FIELD
from service.providers.formatters import ROLE_ORDERS, render
from service.tokens.estimate import EstimateCounter
from service.tokens.openai import openai_counter
from tests.providers.calls import assistant, user
from tests.support.model import tool_call

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
CALL = tool_call("weather", '{"city":"北京"}')
RESULT = {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"}
PROMPT = [
    {"role": "system", "content": "Be brief."},
    user("Summary"),
    {"role": "developer", "content": "Use metres."},
    user([{"type": "text", "text": "Here?"}, IMAGE]),
    assistant(None, tool_calls=[CALL]),
    RESULT,
]
SYSTEM = {"role": "system", "content": "Be brief.\n\nUse metres."}


def rendered(name, messages):
    return render(name, messages)["messages"]


def test_openai():
    assert rendered("openai", PROMPT) == PROMPT


def test_one_system():
    assert rendered("one_system", PROMPT) == [SYSTEM, PROMPT[1], *PROMPT[3:]]


def test_alternating():
    merged = user([{"type": "text", "text": "Summary\n\nHere?"}, IMAGE])
    assert rendered("alternating", PROMPT) == [SYSTEM, merged, *PROMPT[4:]]


def test_alternating_quotes_an_opening_reply_and_keeps_speakers_apart():
    messages = [assistant("Welcome"), user("Hi"), assistant("Yes?"), user("A", name="li"), user("B", name="bo")]
    expected = [user("Assistant: Welcome\n\nHi"), assistant("Yes?"), user("li: A\n\nbo: B")]
    assert rendered("alternating", messages) == expected


def test_alternating_retells_a_call_whose_result_a_user_follows():
    messages = [user("Hi"), assistant(None, tool_calls=[CALL]), RESULT, user("Stop")]
    assert rendered("alternating", messages) == [
        user("Hi"),
        assistant('weather({"city":"北京"})\n\nSunny'),
        user("Stop"),
    ]


def test_sharegpt():
    assert rendered("sharegpt", PROMPT) == [
        {"from": "system", "value": "Be brief."},
        {"from": "human", "value": "Summary"},
        {"from": "system", "value": "Use metres."},
        {"from": "human", "value": "Here?\n<image>"},
        {"from": "function_call", "value": '{"name":"weather","arguments":{"city":"北京"}}'},
        {"from": "observation", "value": "Sunny"},
    ]


def test_anthropic():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "call_1", "content": "Sunny"}
    assert render("anthropic", [*PROMPT, assistant(""), user("Thanks")]) == {
        "system": SYSTEM["content"],
        "messages": [
            user([{"type": "text", "text": "Summary"}, {"type": "text", "text": "Here?"}, image]),
            assistant([{"type": "tool_use", "id": "call_1", "name": "weather", "input": {"city": "北京"}}]),
            user([result, {"type": "text", "text": "Thanks"}]),
        ],
    }


@pytest.mark.parametrize(
    ("name", "formatter"),
    [("Qwen/Qwen3-8B", "one_system"), ("ernie-4.5", "alternating"), ("gemma-3", "alternating"), ("o3", "openai")],
)
async def test_a_model_gets_the_order_that_its_template_takes(connect, name, formatter):
    assert (await connect(context_window=4096).get(name)).format(PROMPT) == rendered(formatter, PROMPT)


_TEXTS = st.sampled_from(["", " ", "Hi", "好。", "line\n", "12", "🙂", "/path"])
_CONTENTS = _TEXTS | st.lists(_TEXTS.map(lambda text: {"type": "text", "text": text}) | st.just(IMAGE), max_size=2)
_EXTRAS = st.sampled_from([{}, {}, {"name": "li"}, {"name": "bo"}, {PRIVATE_FIELD: {"id": 1}}])
_BLOCKS = st.one_of(
    st.builds(lambda content, extra: [user(content, **extra)], _CONTENTS, _EXTRAS),
    st.builds(lambda content, extra: [assistant(content, **extra)], _TEXTS, _EXTRAS),
    st.builds(lambda role, text: [{"role": role, "content": text}], st.sampled_from(["system", "developer"]), _TEXTS),
    st.builds(lambda text, extra: [assistant(text or None, tool_calls=[CALL]), RESULT | extra], _TEXTS, _EXTRAS),
    st.just([assistant(None, function_call=CALL["function"]), {"role": "function", "name": "weather", "content": "9"}]),
)
prompts = given(st.lists(_BLOCKS, min_size=1, max_size=6).map(lambda blocks: [m for block in blocks for m in block]))
seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@seeded
@prompts
def test_formatting_changes_nothing_in_place_leaks_nothing_and_never_adds_tokens(messages):
    messages = [*messages, user("Go on.")]
    before = deepcopy(messages)
    for name in (*ROLE_ORDERS, "sharegpt", "anthropic"):
        assert PRIVATE_FIELD.encode() not in orjson.dumps(render(name, messages))
    assert messages == before
    for name in ("openai", "one_system", "alternating"):
        sent = rendered(name, messages)
        assert rendered(name, sent) == sent
        for counter in (openai_counter("gpt-4o"), EstimateCounter()):
            assert counter.prompt(sent, {}) <= counter.overhead({}) + sum(map(counter.message, messages))


@seeded
@prompts
def test_roles_alternate(messages):
    allowed = {"system": "user", "user": "assistant", "assistant": "user tool function"}
    roles = [message["role"] for message in rendered("alternating", messages)]
    assert roles[0] in ("system", "user")
    assert all(role in allowed.get(earlier, "assistant") for earlier, role in pairwise(roles))
    roles = [message["role"] for message in rendered("anthropic", messages)]
    assert roles[:1] != ["assistant"]
    assert all(earlier != role for earlier, role in pairwise(roles))
