"""No text passes between end users through the cache, unless its scope is the tenant; and then no personal answer."""

import pytest

from service.history_tool.tool import TOOL_NAME
from tests.cache import desk
from tests.cache.desk import SEMANTIC, ask
from tests.support.model import Answer, tool_call

pytestmark = pytest.mark.on("embedded")

QUESTION, REWORDED = "How do I reset my password?", "How can I reset my password, please?"


@pytest.mark.parametrize("users", [("ann", "bob"), ("ann", None), (None, "bob"), (None, None)])
async def test_by_default_no_user_gets_another_s_answer_on_any_surface(start, model, users):
    api = await start(**SEMANTIC, defaults={"cache": {"mode": "semantic"}})
    model.embed = desk.embed

    async def native(user, text):
        return (await api.turn(await api.session(user=user), text))["message"]["content"]

    async def chat(user, text):
        body = {"messages": [{"role": "user", "content": text}], "user": user}
        return (await api.ok("POST", "/v1/chat/completions", body))["choices"][0]["message"]["content"]

    async def responses(user, text):
        body = {"input": text, "user": user, "store": False}
        return (await api.ok("POST", "/v1/responses", body))["output"][0]["content"][0]["text"]

    for surface in (native, chat, responses):
        for text in (QUESTION, REWORDED):
            model.respond = lambda _: "For the first."
            await surface(users[0], QUESTION)
            model.respond = lambda _: "For the second."
            assert await surface(users[1], text) == "For the second."


async def test_an_answer_that_saw_a_user_s_other_sessions_is_never_shared(api, model):
    remembering = {"user": "ann", "context": {"recall_scope": "user"}}
    earlier = await api.session(**remembering)
    await api.append(earlier, "My password is kept in the blue safe, so reset it there.", "Noted.")
    await api.settled(earlier)
    model.say("Open the blue safe, Ann.")
    await ask(api, QUESTION, **remembering)
    assert "blue safe" in str(model.requests[-1])
    assert (await ask(api, QUESTION, user="bob"))["message"]["content"] == "Okay."
    assert not (await ask(api, QUESTION, **remembering))["cache"]["hit"]


async def test_a_general_answer_is_not_served_under_further_instructions(start):
    api = await start(defaults={"cache": {"mode": "exact", "scope": "tenant"}})
    await ask(api, QUESTION)
    messages = [
        {"role": "user", "content": "The sofa came on time."},
        {"role": "assistant", "content": "Good."},
        {"role": "developer", "content": "This customer reads only French."},
        {"role": "user", "content": "Lovely."},
        {"role": "assistant", "content": "Bien."},
        {"role": "user", "content": QUESTION},
    ]
    response = await api.post("/v1/chat/completions", json={"messages": messages})
    assert response.headers["x-longtalk-cache"] == "miss"


async def test_nor_is_one_that_drew_on_a_profile(api, model):
    await api.ok("POST", "/v1/users/ann/profile", {"text": "I am colour-blind."})
    model.say("For colour-blind Ann.")
    await ask(api, QUESTION, user="ann", context={"recall_scope": "user"})
    assert "colour-blind" in str(model.requests[-1])
    assert (await ask(api, QUESTION, user="bob"))["message"]["content"] == "Okay."


async def test_nor_is_one_that_could_look_up_other_sessions(api, model):
    context = {"recall_scope": "user", "history_tool": True}
    earlier = await api.session(user="cat", context=context)
    await api.append(earlier, {"role": "assistant", "content": "Your vault opens with heron-velvet."})
    await api.settled(earlier)
    model.respond = lambda body: (
        body["messages"][-1]["content"]
        if body["messages"][-1]["role"] == "tool" or not body.get("tools")
        else Answer(tool_calls=[tool_call(TOOL_NAME, {"query": "vault"})])
    )
    answers = [await ask(api, "What is new today?", user=user, context=context) for user in ("cat", "dan")]
    assert ["heron" in answer["message"]["content"] for answer in answers] == [True, False]
