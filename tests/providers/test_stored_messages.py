"""Whatever a client manages to append, the next turn is answered through every adapter."""

import random

import pytest

from tests.support.model import MODEL

pytestmark = pytest.mark.on("embedded")

HISTORIES = 10
ODD = [None, "", " ", "text", 7, True, [], ["x"], [{}], {}, {"a": 1}, [{"format": "anthropic-messages", "after": 1}]]
ODD += [[{"format": "openai-responses", "summary": 1}], {"url": 1}, {"name": 1, "input": 2}, {"file_data": "x"}]
FIELDS = ["refusal", "audio", "reasoning", "reasoning_content", "reasoning_details", "phase", "longtalk_cache", "other"]


def any_message(draw):
    def part():
        kind = draw.choice(["text", "text", "image_url", "file", "input_audio", "refusal", "output_text", "other"])
        return {"type": kind, kind: draw.choice(ODD)} | ({"text": draw.choice(["", "Hi"])} if kind == "text" else {})

    def call():
        kind = draw.choice(["function", "function", "custom", "other"])
        function = {"name": draw.choice(["f", "", "a b", "a.b"]), "arguments": draw.choice(["", "{}", "[", "1"])}
        return {
            "id": draw.choice(["", "a", "a b"]),
            "type": kind,
            kind: function if kind == "function" else draw.choice(ODD),
        }

    role = draw.choice(["user", "user", "assistant", "assistant", "tool", "function", "system", "developer"])
    message = {"role": role, "content": draw.choice(["", " ", "Hello", [], [part()], [part(), part()]])}
    message |= {field: draw.choice(ODD) for field in draw.sample(FIELDS, draw.choice([0, 0, 1, 2]))}
    if role == "function" or draw.random() < 0.2:
        message["name"] = draw.choice(["f", "a b", "名"])
    if role == "tool" or draw.random() < 0.1:
        message["tool_call_id"] = draw.choice(["a", "a b"])
    if role == "assistant" and draw.random() < 0.6:
        message["tool_calls"] = [call() for _ in range(draw.choice([0, 1, 2]))]
    if role == "assistant" and draw.random() < 0.15:
        message["function_call"] = {"name": "f", "arguments": "{"}
    return message


async def test_no_appended_message_blocks_a_session(serve, claude, gpt):
    api = await serve(worker=False)
    for seed in range(HISTORIES):
        draw, session = random.Random(seed), await api.session()
        messages = [any_message(draw) for _ in range(10)]
        for message in messages:
            assert (await api.post(f"/v1/sessions/{session}/messages", json={"messages": [message]})).status_code < 500
        for name in (MODEL, claude.model, gpt.model):
            response = await api.try_turn(session, "Go on", model=name)
            assert response.is_success, (seed, name, response.text, messages)
