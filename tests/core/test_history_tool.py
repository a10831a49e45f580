"""The model searches and rereads the history through a tool that no client sees."""

import json

import pytest

from service.history_tool.tool import TOOL_NAME
from service.tokens.openai import openai_counter
from service.turns.lookup_rounds import MAX_ROUNDS
from tests.support.model import MODEL, Answer, ScriptedModel, tool_call

pytestmark = pytest.mark.on("embedded")

ON = {"history_tool": True}
SHELL = {"type": "function", "function": {"name": "shell", "parameters": {"type": "object"}}}
FACT = "the staging vault opens with heron-velvet"
FILLER = "all is well in this part of the output. " * 150


def lookup(id="h1", **arguments):
    return tool_call(TOOL_NAME, arguments, id)


def looks_up(content=None, **arguments):
    return Answer(content, tool_calls=[lookup(**arguments)])


def step(n, output):
    return [
        {"role": "assistant", "content": None, "tool_calls": [tool_call("shell", {"command": f"job {n}"}, f"c{n}")]},
        {"role": "tool", "tool_call_id": f"c{n}", "content": output},
    ]


def repeats_result(body):
    return body["messages"][-1]["content"]


async def test_a_fact_in_the_middle_of_result_5_comes_back_after_2000_steps(start):
    async with ScriptedModel(32_000) as model:
        api = await start(openai_base_url=model.url, context_window=32_000)
        session = await api.session(context=ON)
        outputs = [f"{FILLER}{FACT}. {FILLER}" if n == 5 else f"job {n} ran. {FILLER[:160]}" for n in range(1, 2001)]
        log = [each for n, output in enumerate(outputs, 1) for each in step(n, output)]
        await api.append(session, "Run all the jobs.")
        for at in range(0, len(log) - 1, 1000):
            await api.append(session, *log[at : min(at + 1000, len(log) - 1)])
        model.say(looks_up(query="staging vault"), looks_up(message=11, start=len(FILLER)), repeats_result)
        answer = await api.turn(session, messages=log[-1:], tools=[SHELL])

        first, searched, _ = model.requests
        assert not model.refusals
        assert FACT not in str(first)
        assert {"role": "user", "content": "Run all the jobs."} in first["messages"]
        assert FACT in searched["messages"][-1]["content"]
        assert 'number="11"' in searched["messages"][-1]["content"]
        assert answer["message"]["content"].split("\n")[1].startswith(FACT)
        assert answer["message"]["seq"] == 4002


async def test_every_call_is_recorded_and_reported_and_none_is_stored(api, model):
    session = await api.session(context=ON | {"strategy": "window", "max_history_tokens": 50})
    stored = await api.append(session, f"Note that {FACT}.", "Noted.", FILLER, "Good.")
    model.say(looks_up(query="vault"), "It is heron-velvet.")
    answer = await api.turn(session, "How does it open?")

    report = answer["context"]["history_tool"]
    assert (report["lookups"][0]["action"], report["lookups"][0]["quoted"][0]["id"]) == ("search", stored[0]["id"])
    sent = [openai_counter(MODEL).prompt(each["messages"], each) for each in model.requests]
    assert [each["prompt_tokens"] for each in report["rounds"]] == sent[:1]
    spent = (await api.ok("GET", "/admin/usage"))["totals"]["spent"]
    assert (spent["calls"], spent["input_tokens"], answer["usage"]["prompt_tokens"]) == (2, sum(sent), sum(sent))
    assert TOOL_NAME not in str(await api.messages(session))
    past = await api.ok("GET", f"/admin/sessions/{session}/turns/6")
    assert (past["context"]["history_tool"], "vault" in str(past)) == (report, False)
    assert (await api.ok("GET", f"/admin/sessions/{session}/turns/6/prompt"))["caveats"] == ["history_tool"]


@pytest.mark.parametrize("surface", ["sessions", "chat/completions", "responses"])
async def test_a_stream_shows_the_text_of_every_round_and_only_the_clients_calls(start, model, surface):
    api = await start(defaults={"context": ON})
    model.say(
        looks_up("Let me look.", query="vault"),
        Answer("Found it.", tool_calls=[lookup("h2", message=1), tool_call("shell", {"command": "open"}, "own")]),
    )
    asked = {"model": "gpt-4o-mini", "stream": True, "tools": [SHELL]}
    if surface == "sessions":
        response = await api.try_turn(await api.session(), "Open it.", **asked)
    elif surface == "responses":
        tools = [{"type": "function", **SHELL["function"]}]
        response = await api.post("/v1/responses", json=asked | {"input": "Open it.", "tools": tools})
    else:
        messages = [{"role": "user", "content": "Open it."}]
        response = await api.post("/v1/chat/completions", json=asked | {"messages": messages})
    assert (TOOL_NAME in response.text, '"h2"' in response.text, '"own"' in response.text) == (False, False, True)
    assert '"index":1,"id"' not in response.text.replace("output_index", "")
    (session,) = (await api.ok("GET", "/v1/sessions"))["data"]
    reply = (await api.messages(session["id"]))[-1]
    assert (reply["content"], [call["id"] for call in reply["tool_calls"]]) == ("Let me look.\n\nFound it.", ["own"])


async def test_a_lookup_beside_the_clients_call_is_answered_with_its_result(api, model):
    session = await api.session(context=ON | {"strategy": "window", "max_history_tokens": 0})
    await api.append(session, f"Note that {FACT}.", "Noted.")
    model.say(Answer(tool_calls=[lookup(query="vault"), tool_call("shell")]), repeats_result)
    first = await api.turn(session, "Open it.", tools=[SHELL])
    assert (first["finish_reason"], "vault" in json.dumps(first)) == ("tool_calls", False)
    result = {"role": "tool", "tool_call_id": "call_1", "content": "ready"}
    assert FACT in (await api.turn(session, messages=[result], tools=[SHELL]))["message"]["content"]


async def test_a_result_that_has_just_been_clipped_can_be_read_within_the_budget(api, model):
    session = await api.session(context=ON | {"max_prompt_tokens": 1500})
    called, result = step(1, f"{FILLER * 9}{FACT}. {FILLER * 9}")
    await api.append(session, "Run it.", called)
    model.say(looks_up(query="vault"), looks_up(message=3, query="vault"), looks_up(message=3), "Done.")
    answer = await api.turn(session, messages=[result])
    assert [FACT in each["messages"][-1]["content"] for each in model.requests] == [False, True, True, False]
    rounds = [each["prompt_tokens"] for each in answer["context"]["history_tool"]["rounds"]]
    assert max(*rounds, answer["usage"]["prompt_tokens"] - sum(rounds)) <= 1500


@pytest.mark.parametrize("tools", [[], [SHELL]], ids=["alone", "beside the client's"])
async def test_lookups_are_bounded(api, model, tools):
    def is_offered(body):
        return TOOL_NAME in str(body["tools"]) and body.get("tool_choice") != "none"

    session = await api.session(context=ON)
    model.respond = lambda body: looks_up(query="more") if is_offered(body) else "Enough."
    assert (await api.turn(session, "Go.", tools=tools))["message"]["content"] == "Enough."
    assert len(model.requests) == MAX_ROUNDS + 1

    model.respond = lambda body: looks_up(query="more")
    assert (await api.try_turn(session, "Again.", tools=tools)).status_code == 502
    assert (
        (await api.ok("GET", "/admin/usage"))["totals"]["spent"]["calls"] == len(model.requests) == 2 * (MAX_ROUNDS + 1)
    )
    assert len(await api.messages(session)) == 2


@pytest.mark.parametrize("arguments", ["{", "[]", "{}", '{"message": 99}', '{"message": -1}', '{"query": 7}'])
async def test_a_bad_lookup_is_told_why(api, model, arguments):
    model.say(Answer(tool_calls=[tool_call(TOOL_NAME, arguments)]), repeats_result)
    answer = await api.turn(await api.session(context=ON), "Go.")
    assert answer["context"]["history_tool"]["lookups"] == [{"action": "refused", "quoted": []}]
    assert "message" in answer["message"]["content"]


async def test_it_reaches_only_what_the_session_may_recall(api, model):
    async def finds(session):
        model.say(looks_up(query="staging vault"), "Okay.")
        await api.turn(session, "Look.")
        return FACT in model.requests[-1]["messages"][-1]["content"]

    source = await api.session(user="ann", context=ON)
    stored = await api.append(source, "Hello.", "Hi.", f"Note that {FACT}.", "Noted.")
    wide = ON | {"recall_scope": "user"}
    fork = (await api.ok("POST", f"/v1/sessions/{source}/fork", {"through_seq": 2}))["id"]
    same_user = await api.session(user="ann", context=wide)
    assert await finds(same_user)
    assert not await finds(await api.session(user="ann", context=ON))
    assert not await finds(await api.session(user="bob", context=wide))
    assert not await finds(fork)
    await api.ok("DELETE", f"/v1/sessions/{source}/messages/{stored[2]['id']}")
    assert not await finds(same_user)


async def test_a_clients_tool_of_the_same_name_is_refused(api):
    clash = {"type": "function", "function": {"name": TOOL_NAME}}
    response = await api.try_turn(await api.session(context=ON), "Go.", tools=[clash])
    assert (response.status_code, response.json()["error"]["param"]) == (400, "tools")


async def test_a_streamed_response_with_reasoning_in_each_round_is_whole(start, model):
    api = await start(defaults={"context": ON})
    model.say(
        Answer("Let me look.", tool_calls=[lookup(query="vault")], extra={"reasoning_content": "First."}),
        Answer("Not there.", extra={"reasoning_content": "Second."}),
    )
    response = await api.post("/v1/responses", json={"model": MODEL, "input": "Open it.", "stream": True})
    events = [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]
    output = events[-1]["response"]["output"]
    streamed = "".join(each["delta"] for each in events if each["type"] == "response.output_text.delta")
    final = "".join(part["text"] for item in output if item["type"] == "message" for part in item["content"])
    assert streamed == final == "Let me look.\n\nNot there."
    assert ("First." in str(output), "Second." in str(output)) == (True, True)
