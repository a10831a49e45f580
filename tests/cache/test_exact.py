import asyncio

import pytest

from tests.cache.desk import ask
from tests.support.model import Answer, Failure, tool_call
from tests.support.service import eventually

QUESTION = "How do I reset my password?"
TENANT_WIDE = {"mode": "exact", "scope": "tenant"}
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]

embedded = pytest.mark.on("embedded")


async def test_a_hit_is_a_stored_turn_that_streams_and_calls_no_model(start, model):
    first, second = await start(), await start()
    model.say(Answer("Open Settings.\0", extra={"reasoning_content": "They asked…"}))
    assert (await ask(first, QUESTION))["cache"] == {
        "hit": False,
        "reason": "no_match",
        "stored": True,
        "mode": "exact",
    }

    session = await second.session(cache=TENANT_WIDE)
    *deltas, (_, done) = await second.stream_turn(session, "  ｈow do i reset my PASSWORD ")
    assert "".join(delta.get("content", "") for _, delta in deltas) == "Open Settings.\0"
    assert (done["cache"]["hit"], done["cache"]["reason"], done["usage"]["total_tokens"]) == (True, "exact", 0)
    [_, stored] = await second.messages(session)
    assert stored["content"] == "Open Settings.\0"
    assert "reasoning_content" not in stored
    assert len(model.requests) == 1


@embedded
async def test_semantic_without_an_embedder_is_exact_and_says_so(api):
    await ask(api, QUESTION, "semantic")
    report = (await ask(api, QUESTION, "semantic"))["cache"]
    assert (report["hit"], report["mode"]) == (True, "exact")
    assert "LONGTALK_EMBEDDER" in report["notice"]


@embedded
async def test_nothing_is_shared_across_tenants_prompts_models_tools_or_formats(api):
    await ask(api, QUESTION)
    async with await api.for_tenant("other") as other:
        assert not (await ask(other, QUESTION))["cache"]["hit"]
    for change in (
        {"system": "Be brief."},
        {"model": "gpt-4o"},
        {"turn": {"tools": TOOLS}},
        {"turn": {"response_format": {"type": "json_object"}}},
        {"turn": {"max_tokens": 50}},
        {"scope": "user", "user": "ann"},
    ):
        assert [(await ask(api, QUESTION, **change))["cache"]["hit"] for _ in range(2)] == [False, True], change


@embedded
async def test_the_default_scope_is_the_user_or_else_the_session(api):
    hits = [(await ask(api, QUESTION, scope="user", user=user))["cache"]["hit"] for user in ("a", "b", "a", None, None)]
    assert hits == [False, False, True, False, False]
    session = await api.session(cache={"mode": "exact"})
    assert [(await api.turn(session, QUESTION))["cache"]["hit"] for _ in range(3)] == [False, True, True]


@embedded
async def test_tools_background_pictures_and_unfinished_replies_stay_out(api, model):
    picture = [
        {"type": "text", "text": QUESTION},
        {"type": "image_url", "image_url": {"url": "https://a.test/b.png", "detail": "low"}},
    ]
    model.say(Answer(tool_calls=[tool_call("look_up")]), "Found.", Answer("Open", finish_reason="length"))
    session = await api.session(cache=TENANT_WIDE)
    answers = [
        await api.turn(session, QUESTION, tools=TOOLS),
        await api.turn(session, messages=[{"role": "tool", "tool_call_id": "call_1", "content": "x"}], tools=TOOLS),
        await ask(api, QUESTION),
        await ask(api, QUESTION, turn={"background": "Ann is locked out."}),
        await ask(api, picture),
    ]
    reasons = [answer["cache"]["reason"] for answer in answers]
    assert reasons == ["tool_use", "tool_use", "incomplete_reply", "background", "not_text"]
    assert (await api.ok("GET", "/admin/cache"))["entries"] == 0

    await ask(api, QUESTION)
    assert not (await ask(api, QUESTION, turn={"background": "Ann is locked out."}))["cache"]["hit"]


@embedded
async def test_in_mid_conversation_only_a_question_that_stands_alone_is_served(api):
    async def after(said, question):
        session = await api.session(cache=TENANT_WIDE)
        await api.append(session, said, "I see.")
        return (await api.turn(session, question))["cache"]

    for question in (QUESTION, "Why?", "What is my name?"):
        await ask(api, question)
    assert (await after("The sofa came on time.", QUESTION))["hit"]
    for said, question in (
        ("The sofa came on time.", "Why?"),
        ("Call me Ann.", "What is my name?"),
        ("Our passwords are managed by the IT desk.", QUESTION),
        ("From now on, always answer in French.", QUESTION),
    ):
        assert (await after(said, question))["reason"] == "depends_on_history"


@embedded
async def test_an_answer_that_saw_history_stays_in_its_session_until_the_user_says_more(api, model):
    question = "How much does express shipping cost?"
    session = await api.session(cache=TENANT_WIDE)
    await api.append(session, "I live in Berlin.", "Noted.")
    model.say("To Berlin, 5 euros.")
    await api.turn(session, question)
    assert (await api.turn(session, question))["cache"]["hit"]
    assert not (await ask(api, question))["cache"]["hit"]
    await api.append(session, "Do you deliver to Oslo?", "We do.")
    assert "Berlin" not in (await api.turn(session, question))["message"]["content"]


async def test_identical_questions_in_flight_on_two_replicas_share_one_call(start, model):
    replicas = [await start(), await start()]
    gate = asyncio.Event()
    model.say(Answer("Open Settings.", gate=gate))
    turns = asyncio.gather(*(ask(replicas[n % 2], QUESTION) for n in range(6)))
    await eventually(lambda: model.requests)
    await asyncio.sleep(0.3)
    gate.set()
    answers = await turns
    assert {answer["message"]["content"] for answer in answers} == {"Open Settings."}
    assert sum(answer["cache"]["hit"] for answer in answers) == 5
    assert len(model.requests) == 1


@embedded
@pytest.mark.parametrize("fate", ["fails", "leaves"])
async def test_those_who_wait_go_on_by_themselves(api, model, fate):
    gate = asyncio.Event()

    async def refuse(_):
        await gate.wait()
        return Failure(400)

    model.say(refuse)
    leader = asyncio.create_task(api.try_turn(await api.session(cache=TENANT_WIDE), QUESTION))
    await eventually(lambda: model.requests)
    follower = asyncio.create_task(ask(api, QUESTION))
    await asyncio.sleep(0.2)
    assert len(model.requests) == 1
    gate.set() if fate == "fails" else leader.cancel()
    async with asyncio.timeout(5):
        assert (await follower)["message"]["content"] == "Okay."
    await asyncio.wait([leader])


@pytest.mark.on("embedded")
async def test_a_follow_up_is_not_shared_even_when_its_history_did_not_fit(api):
    for topic in ("Tea", "Trains"):
        session = await api.session(cache={"mode": "exact", "scope": "tenant"}, context={"max_history_tokens": 0})
        await api.append(session, f"{topic}?", "No.")
        assert not (await api.turn(session, "Why?"))["cache"]["hit"]
