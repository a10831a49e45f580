import asyncio
from datetime import timedelta

import pytest

from service.conversation.sessions import now
from service.histories.digests import canonical_form
from tests.openai.talk import assistant, rows, said, sessions, user
from tests.support.dump import everything_stored
from tests.support.model import MODEL, Answer, Failure, tool_call
from tests.support.service import eventually

postgres = pytest.mark.on("postgres")


async def chat(api, messages, **body):
    return await api.ok("POST", "/v1/chat/completions", {"messages": messages, **body})


async def talk(api, *texts, history=(), **body):
    """The history after these turns, and its session."""
    history = list(history)
    for text in texts:
        answer = await chat(api, [*history, user(text)], **body)
        history += [user(text), answer["choices"][0]["message"]]
    return history, answer["longtalk"]["session_id"]


def brought(exchanges, words=1):
    return [each for n in range(exchanges) for each in (user(f"Question {n}. " * words), assistant(f"Answer {n}."))]


async def test_a_history_continues_across_replicas_and_system_prompts_and_edits_branch(api, start, model):
    history, replicas = [], (api, await start(worker=False))
    for turn in range(6):
        history.append(user(f"Turn {turn}"))
        answer = await chat(replicas[turn // 2 % 2], [{"role": "system", "content": f"It is 9:0{turn}."}, *history])
        history.append(answer["choices"][0]["message"])
    assert said(model.requests[-1]) == ["It is 9:05.", *(each["content"] for each in history[:-1])]
    assert (await rows(api, "sessions"), await rows(api, "messages")) == (1, 12)

    await chat(api, history[:-1])
    await chat(api, [*history[:6], user("Edited")])
    assert said(model.requests[-1]) == [*(each["content"] for each in history[:6]), "Edited"]
    await chat(api, [*history[:7], assistant("Reworded"), user("Next")])
    assert said(model.requests[-1])[-3:] == ["Turn 3", "Reworded", "Next"]
    assert [each["fork_seq"] for each in await sessions(api)] == [None, 10, 6, 6]
    assert await rows(api, "messages") == 12 + 2 + 2 + 4


def test_a_reply_is_the_same_in_every_shape_that_clients_send_back():
    reply = {
        "role": "assistant",
        "content": "<think>Hm.</think> 好的。\n",
        "tool_calls": [tool_call("f", '{"a":1,"b":"é"}')],
    }
    for change in [
        {"content": "好的。", "refusal": None, "name": "bot", "reasoning_content": "Hm."},
        {"content": [{"type": "text", "text": "好的。", "cache_control": {}}]},
        {"tool_calls": [tool_call("f", '{"b": "\\u00e9", "a": 1}') | {"index": 0}]},
    ]:
        assert canonical_form(reply | change) == canonical_form(reply)
    for change in [{"content": "好的"}, {"role": "user"}, {"tool_calls": [tool_call("f", '{"a":2,"b":"é"}')]}]:
        assert canonical_form(reply | change) != canonical_form(reply)


@postgres
async def test_strangers_with_the_same_opening_stay_apart(api, model):
    (opening, ann), (_, bob) = await talk(api, "Hello"), await talk(api, "Hello")
    _, later = await talk(api, "I am Bob", history=opening)
    await talk(api, "I am Ann", history=opening)
    assert said(model.requests[-1]) == ["Hello", "Okay.", "I am Ann"]
    assert later not in (ann, bob)

    for question in ("First", "Second", "Third"):
        await talk(api, question, history=brought(3))
    assert [each["parent_id"] for each in await sessions(api)] == [None] * 7


@postgres
async def test_a_history_is_recognised_only_for_its_tenant_and_user(api):
    history, own = await talk(api, "One", "Two", "Three", user="ann")
    async with await api.for_tenant("other") as other:
        assert (await talk(other, "Four", history=history, user="ann"))[1] != own
    assert (await talk(api, "Four", history=history, user="bob"))[1] != own
    assert (await talk(api, "Four", history=history, user="ann"))[1] == own
    assert (await api.ok("DELETE", "/v1/users/ann"))["sessions"] == 1


async def test_racing_requests_branch_and_a_failed_one_leaves_nothing(api, model):
    history, _ = await talk(api, "One", "Two", "Three")
    gate = asyncio.Event()
    model.say(Answer("To one.", gate=gate), Answer("To the other.", gate=gate), Failure(400))
    racing = asyncio.gather(*(talk(api, name, history=history) for name in "ab"))
    await eventually(lambda: len(model.requests) == 5)
    gate.set()
    branches = await racing
    assert (await api.post("/v1/chat/completions", json={"messages": [*history, user("c")]})).status_code == 400
    for longer, session in branches:
        assert (await talk(api, "Next", history=longer))[1] == session
        assert said(model.requests[-1]) == [*(each["content"] for each in longer), "Next"]
    assert (await rows(api, "sessions"), await rows(api, "messages")) == (2, 14)


async def test_what_was_erased_or_has_expired_is_not_recognised(api, model):
    history, session = await talk(api, "One", "secret", "Three", "Four")
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{(await api.messages(session))[2]['id']}")
    await talk(api, "Five", history=history[:2] + history[4:])
    assert "secret" not in await everything_stored(api) + str(model.requests[-1])
    await talk(api, "Five", history=history)
    assert said(model.requests[-1]) == [*(each["content"] for each in history), "Five"]

    await api.services.eraser.erase_unused(now() + timedelta(days=1), ("chat", "responses"))
    assert (await rows(api, "messages"), await rows(api, "checkpoints")) == (0, 0)


@postgres
async def test_a_long_history_is_fitted_stored_once_and_counted_once(start, model, monkeypatch):
    api = await start(worker=False)
    history = [user("My order number is 48213."), assistant("Noted."), *brought(700, words=5)]
    await talk(api, "What is my order number?", history=history)
    assert "48213" in str(model.requests[-1])

    counter, counted = await api.services.models.counter(MODEL), []
    count = type(counter).message
    monkeypatch.setattr(type(counter), "message", lambda *given: counted.append(given) or count(*given))
    model.respond = Answer("Okay.")
    await talk(api, "Edited", "And more", history=history[:1000], longtalk={"context": {"max_prompt_tokens": 300}})
    assert await rows(api, "messages") == len(history) + 6
    assert len(counted) < 200
    assert not model.refusals


@postgres
async def test_nothing_sent_is_dropped_unsummarised_while_it_fits_the_window(start, model):
    history = brought(40, words=10)
    await talk(await start(worker=False), "A", "B", history=history, longtalk={"context": {"max_history_tokens": 200}})
    assert said(model.requests[-1])[:80] == [each["content"] for each in history]
