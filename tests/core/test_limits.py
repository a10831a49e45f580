"""Input past a limit is refused before it costs much, on every route. benchmarks/awkward_bodies.py times it."""

import asyncio
import json
import re

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from service.concurrency.body_budget import SMALL_BODY_BYTES
from service.conversation import jsontext
from service.conversation.errors import TooLarge
from service.conversation.settings.limits import LimitSettings
from service.conversation.shapes import ListOf, MessageIn
from tests.support.model import Answer
from tests.support.service import eventually

pytestmark = pytest.mark.on("embedded")

AWKWARD = st.text('\\",[{ud8\N{GRINNING FACE}a', max_size=8)
VALUES = st.recursive(AWKWARD, lambda inner: st.lists(inner, min_size=1) | st.dictionaries(AWKWARD, inner, min_size=1))


def count_values(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(1 + count_values(child) for child in children)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(VALUES, st.integers(1, 40))
def test_values_are_counted_outside_strings_wherever_the_text_is_sliced(value, slice_bytes):
    raw, count = json.dumps([value]).encode(), count_values([value])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsontext, "_SLICE_BYTES", slice_bytes)
        jsontext.check_value_count(raw, LimitSettings.model_construct(max_json_values=count))
        with pytest.raises(TooLarge):
            jsontext.check_value_count(raw, LimitSettings.model_construct(max_json_values=count - 1))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(["\\", "\ud83d", "\ude00", "ud83d", '"', "é"])).map("".join), st.integers(1, 40))
def test_half_an_emoji_is_mended_wherever_the_text_is_sliced(text, slice_bytes):
    raw = json.dumps(text).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsontext, "_SLICE_BYTES", slice_bytes)
        assert jsontext.loads(raw) == re.sub("[\ud800-\udfff]", "\ufffd", json.loads(raw))


def test_validation_stops_at_the_first_bad_element():
    with pytest.raises(ValidationError) as refusal:
        TypeAdapter(ListOf[MessageIn]).validate_python([{"role": "user", "content": [{}] * 500}] * 500)
    assert refusal.value.error_count() <= 2


async def test_every_route_with_a_body_refuses_too_many_values_and_too_long_a_list(start):
    api = await start(max_json_values=1000, max_list_length=100)
    document = await api.ok("GET", "/openapi.json")
    calls = [(m, path) for path, methods in document["paths"].items() for m in methods if "requestBody" in methods[m]]
    assert len(calls) > 15
    for method, path in calls:
        for value, setting in (([[{}] * 50] * 50, "JSON_VALUES"), ([0] * 101, "LIST_LENGTH")):
            answer = await api.request(method, re.sub("{.*?}", "1", path), json={"anything": value})
            assert answer.status_code in (400, 413), path
            assert f"LONGTALK_MAX_{setting}" in answer.text, path
    await api.turn(await api.session(), "a,[{" * 1000)


async def test_tools_and_parts_are_bounded(start, model):
    api = await start(max_tools_bytes=2000)
    turns = f"/v1/sessions/{await api.session()}/turns"
    tool = {"name": "f", "description": "word " * 500}
    said = [{"role": "user", "content": "hi"}]
    for path, body in [
        (turns, {"content": "hi", "tools": [{"type": "function", "function": tool}]}),
        ("/v1/chat/completions", {"messages": said, "functions": [tool]}),
        ("/v1/chat/completions", {"messages": said, "response_format": {"json_schema": tool}}),
        ("/v1/responses", {"input": "hi", "tools": [{"type": "function", **tool}]}),
    ]:
        answer = await api.post(path, json=body)
        assert (answer.status_code, "LONGTALK_MAX_TOOLS_BYTES" in answer.text) == (413, True), path
    assert "at most 2000" in (await api.post(turns, json={"content": [{"type": "text", "text": "a"}] * 2001})).text
    assert not model.requests


async def test_a_text_is_bounded_and_an_image_is_not(start):
    api = await start(max_text_chars=1000)
    session = await api.session()
    assert "LONGTALK_MAX_TEXT_CHARS" in (await api.try_turn(session, "a" * 1001)).text
    assert (await api.try_turn(session, "hi", name="a" * 257)).json()["error"]["param"] == "name"
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 2000}}
    await api.append(session, "漢" * 1000, {"role": "user", "content": [image]})


async def test_a_large_body_is_validated_as_a_small_one_is(api):
    session, padding = await api.session(), b" " * 200_000
    for body in ({"messages": [{"role": "user"}]}, {"messages": "hi"}, [], None):
        small, large = [
            await api.post(f"/v1/sessions/{session}/messages", content=orjson.dumps(body) + more)
            for more in (b"", padding)
        ]
        assert small.status_code == large.status_code == 400
        assert small.json()["error"]["param"] == large.json()["error"]["param"]
    made = await api.post("/v1/sessions", content=b'{"user": "ada"}' + padding)
    assert made.json()["user"] == "ada"


def large(body):
    return orjson.dumps(body) + b" " * (4 * SMALL_BODY_BYTES)


@pytest.mark.parametrize("stream", [False, True])
async def test_large_bodies_wait_for_each_other_and_small_ones_for_none(start, model, stream):
    api, gate = await start(body_budget_bytes=1024), asyncio.Event()
    model.say(Answer("Done.", gate=gate))
    turn = large({"content": "hi", "stream": stream})
    first = asyncio.create_task(api.post(f"/v1/sessions/{await api.session()}/turns", content=turn))
    await eventually(lambda: model.requests)
    waiting = [
        asyncio.create_task(api.post("/v1/sessions", content=large({}))),
        asyncio.create_task(api.post("/v1/import", content=large({"session": {}}))),
    ]
    await api.turn(await api.session(), "A small turn.")
    assert not (await asyncio.wait(waiting, timeout=0.3))[0]
    gate.set()
    assert [each.status_code for each in await asyncio.gather(first, *waiting)] == [200, 201, 201]


async def test_a_large_body_that_waits_too_long_is_told_to_retry(start, model):
    api, gate = await start(body_budget_bytes=1024, turn_wait_seconds=0.05), asyncio.Event()
    assert (await api.post("/v1/sessions", content=large({"unknown": 1}))).status_code == 400
    model.say(Answer("Done.", gate=gate))
    first = asyncio.create_task(api.post(f"/v1/sessions/{await api.session()}/turns", content=large({"content": "hi"})))
    await eventually(lambda: model.requests)
    refused = await api.post("/v1/sessions", content=large({}))
    assert (refused.json()["error"]["code"], refused.headers["retry-after"]) == ("too_many_large_bodies", "1")
    gate.set()
    assert (await first).is_success


async def test_a_slow_upload_holds_up_no_other(start):
    api, sent, go_on = await start(body_budget_bytes=1024, turn_wait_seconds=0), asyncio.Event(), asyncio.Event()

    async def slowly():
        yield large({"user": "slow"})
        sent.set()
        await go_on.wait()
        yield b" "

    slow = asyncio.create_task(api.post("/v1/sessions", content=slowly()))
    await sent.wait()
    assert (await api.post("/v1/sessions", content=large({}))).is_success
    go_on.set()
    assert (await slow).json()["user"] == "slow"


async def test_an_unknown_query_parameter_is_refused_on_native_and_admin_routes(api):
    await api.session(user="bob")
    document = await api.ok("GET", "/openapi.json")
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            answer = await api.request(method, re.sub("{.*?}", "1", path), params={"user_id": "alice"})
            refused = "unknown_parameter" in answer.text
            assert refused != operation["tags"][0].startswith(("OpenAI", "Health")), path
    assert "takes `session`, `user`" in (await api.get("/v1/export?user_id=alice")).text
    assert (await api.get("/v1/export?user=alice&user=bob")).status_code == 400
