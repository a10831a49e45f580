"""What holds for every counter."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from service.conversation.messages import PRIVATE_FIELD
from service.tokens.estimate import EstimateCounter
from service.tokens.openai import openai_counter

quick = settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))

WORDS = st.sampled_from(
    [
        "type",
        "text",
        "image_url",
        "url",
        "file",
        "input_audio",
        "data",
        "function",
        "name",
        "arguments",
        "parameters",
        "properties",
        "items",
        "anyOf",
        "$ref",
        "#",
        "enum",
        "required",
        "default",
        "description",
        "json_schema",
        "schema",
        "array",
        "object",
        "tool",
        "system",
        "user",
        "data:image/png;base64,iVBOR",
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
MESSAGES = st.fixed_dictionaries(
    {"role": WORDS | JSON}, optional=dict.fromkeys(["content", "name", "tool_calls", "function_call"], JSON)
)
TOOLS = st.builds(lambda schema: [{"function": {"name": "f", "parameters": {"properties": {"a": schema}}}}], JSON)
PARAMS = st.dictionaries(st.sampled_from(["tools", "functions", "tool_choice", "response_format"]), JSON | TOOLS)


@pytest.fixture(params=["gpt-4", "gpt-4o", "gpt-5", "estimate", "huggingface"])
def counter(request, bytewise):
    return openai_counter(request.param) or {"estimate": EstimateCounter(), "huggingface": bytewise}[request.param]


@quick
@given(messages=st.lists(MESSAGES, max_size=3), params=PARAMS)
def test_any_json_is_counted_and_the_parts_cover_the_whole(counter, messages, params):
    whole, parts = counter.prompt(messages, params), counter.overhead(params) + sum(map(counter.message, messages))
    assert whole > 0
    assert whole <= parts or not counter.additive


@quick
@given(text=st.text("ab 1\n，你好鬱😀👩‍👧<|>", max_size=60), tokens=st.integers(-1, 60))
def test_a_clip_is_a_start_that_fits(counter, text, tokens):
    clipped = counter.clip(text, tokens)
    assert text.startswith(clipped)
    assert counter.text(clipped) <= max(0, tokens)
    assert clipped == text or counter.text(text) > tokens


@pytest.mark.parametrize("unit", ["The parcel left on Monday. ", "我想订一家酒店", "1234567890", "😀"])
def test_a_clip_uses_its_room(counter, unit):
    assert 5_900 <= counter.text(counter.clip(unit * 8_000, 6_000)) <= 6_000


@pytest.mark.parametrize("unit", [" ", "a", "店"])
def test_a_megabyte_without_a_break_is_counted_and_clipped(unit):
    counter, text = openai_counter("gpt-4o"), unit * (1_000_000 // len(unit.encode()))
    assert counter.text(text) > 5_000
    assert 95 <= counter.text(counter.clip(text, 100)) <= 100


@pytest.mark.parametrize("special", ["<|endoftext|>", "<|im_start|>"])
def test_special_tokens_are_ordinary_text(counter, special):
    assert counter.text(special) > 3


def test_nul_and_half_a_surrogate_pair_are_counted(counter):
    assert counter.text("hi\x00 \ud83d") == counter.text("hi\x00 \ufffd")


def test_the_private_field_is_free(counter):
    message = {"role": "user", "content": "Hello"}
    marked = {**message, PRIVATE_FIELD: {"note": "word " * 50}}
    assert counter.message(marked) == counter.message(message)
    assert counter.prompt([marked], {}) == counter.prompt([message], {})


def test_reasoning_is_counted(counter):
    message = {"role": "assistant", "content": "Yes"}
    assert counter.message({**message, "reasoning_content": " think" * 100}) >= counter.message(message) + 100


def test_a_schema_of_any_depth_is_counted(counter):
    schema = {"type": "string"}
    for _ in range(2_000):
        schema = {"properties": {"a": schema}}
    assert counter.overhead({"tools": [{"function": {"name": "f", "parameters": schema}}]}) > 2_000


def test_threads_agree(counter):
    def count(n):
        return counter.prompt([{"role": "user", "content": "hi " * n}], {"functions": [{"name": "f" * n}]})

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(count, range(300))) == list(map(count, range(300)))
