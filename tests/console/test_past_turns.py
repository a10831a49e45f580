"""The routes that look back at turns. A rebuilt prompt is compared with what the model really received."""

import pytest

from tests.support.model import Answer, tool_call

SMALL = {"max_history_tokens": 600}


def chatter(count):
    return [f"Message {place} is about the delivery of a wooden shelf next week." for place in range(count)]


async def prompt_of(api, session, answer):
    return await api.ok("GET", f"/admin/sessions/{session}/turns/{answer['message']['seq']}/prompt")


async def test_turns_page_both_ways_and_sample_evenly_across_a_fork(api):
    parent = await api.session()
    assert await api.ok("GET", f"/admin/sessions/{parent}/growth") == {"turns": 0, "points": []}
    await api.append(parent, *chatter(100))
    answers = [await api.turn(parent, "One more.") for _ in range(6)]
    fork = (await api.ok("POST", f"/v1/sessions/{parent}/fork", {"through_seq": 110}))["id"]
    for _ in range(4):
        await api.turn(fork, "Another.")
    base = f"/admin/sessions/{fork}"

    async def seqs(**params):
        page = await api.ok("GET", f"{base}/turns", params=params)
        return [turn["seq"] for turn in page["data"]], page["has_more"]

    assert await seqs(after=107, limit=3) == ([108, 110, 112], True)
    assert await seqs(after=106, order="desc") == ([104, 102], False)
    assert (await api.ok("GET", f"{base}/turns/102"))["context"] == answers[0]["context"]
    assert (await api.get(f"{base}/turns/101")).json()["error"]["code"] == "turn_not_found"

    for most, expected in [(200, list(range(102, 119, 2))), (4, [102, 108, 114, 118]), (2, [102, 118])]:
        growth = await api.ok("GET", f"{base}/growth", params={"points": most})
        assert (growth["turns"], [point["seq"] for point in growth["points"]]) == (9, expected)
    assert growth["points"][0]["full_history_tokens"] == answers[0]["context"]["full_history_tokens"]
    async with await api.for_tenant("default") as tenant:
        assert (await tenant.get(f"{base}/turns/102/prompt")).status_code == 403


@pytest.mark.on("embedded")
async def test_every_strategy_is_rebuilt_exactly_with_pins_recall_and_a_clipped_tool_loop(api, model):
    session = await api.session(system="You sell shelves.", context=SMALL | {"max_prompt_tokens": 900})
    await api.append(session, "Always answer as a table.", "Yes.", "The gate code is 7741.", "Noted.", *chatter(80))
    await api.settled(session)
    sent = []
    for strategy in ("tail", "system_first", "window", "summary", "memory"):
        sent.append(await api.turn(session, "What is the gate code?", context={"strategy": strategy}))
    model.say(Answer(tool_calls=[tool_call("stock")]))
    sent.append(await api.turn(session, "Is it in stock?"))
    sent.append(await api.turn(session, messages=[{"role": "tool", "tool_call_id": "call_1", "content": "ok " * 3000}]))
    assert sent[-1]["context"]["clipped"]

    for answer, request in zip(sent, model.requests, strict=True):
        prompt = await prompt_of(api, session, answer)
        assert (prompt["messages"], prompt["exact"], prompt["caveats"]) == (request["messages"], True, [])
    parts = (await prompt_of(api, session, sent[4]))["parts"]
    assert [message["content"] for message in parts["system"] + parts["pinned"] + parts["new"]] == [
        "You sell shelves.",
        "Always answer as a table.",
        "What is the gate code?",
    ]
    assert parts["summary"][0]["content"].startswith("<summary")
    assert "7741" in parts["recalled"][0]["content"]


@pytest.mark.on("embedded")
async def test_what_was_never_stored_is_admitted(api):
    session = await api.session(system="The first system prompt.")
    plain = await api.turn(session, "Hello.")
    special = await api.turn(session, "Again.", system="For one call.", background="The order has shipped.")
    prompt = await prompt_of(api, session, special)
    assert (prompt["exact"], prompt["caveats"]) == (False, ["system_changed", "background"])
    assert "first system prompt" not in str(prompt)

    await api.ok("PATCH", f"/v1/sessions/{session}", {"system": "The second system prompt."})
    prompt = await prompt_of(api, session, plain)
    assert prompt["caveats"] == ["system_changed"]
    assert "second system prompt" not in str(prompt)


async def test_erased_text_stays_gone_and_a_reused_summary_version_is_not_passed_off(api, model):
    model.summarise = lambda body: "The code is 7741." if "7741" in str(body) else "Written after the erase."
    session = await api.session(context=SMALL)
    stored = await api.append(session, "The gate code is 7741.", "Noted.", *chatter(60))
    version = (await api.settled(session))["version"]
    answer = await api.turn(session, "What is the gate code?")
    later = await api.turn(session, "Thanks.")
    fork = (await api.ok("POST", f"/v1/sessions/{session}/fork", {}))["id"]

    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{later['message']['id']}")
    for reader in (session, fork):
        prompt = await prompt_of(api, reader, answer)
        assert (prompt["exact"], prompt["messages"]) == (True, model.requests[0]["messages"])

    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{stored[0]['id']}")
    assert (await api.settled(session))["version"] >= version
    for reader in (session, fork):
        prompt = await prompt_of(api, reader, answer)
        assert prompt["caveats"] == ["erased", "summary_gone"]
        assert "7741" not in str(prompt)
        assert "after the erase" not in str(prompt)


@pytest.mark.on("embedded")
async def test_words_recalled_from_another_session_go_with_that_session(api, model):
    other = await api.session(user="customer-1", context={"recall_scope": "user"})
    await api.append(other, "The gate code is 7741.", "Noted.")
    await api.settled(other)
    session = await api.session(user="customer-1", context={"recall_scope": "user"})
    answer = await api.turn(session, "What is the gate code?")
    prompt = await prompt_of(api, session, answer)
    assert "7741" in str(prompt["parts"]["kept"])
    assert (prompt["exact"], prompt["messages"]) == (True, model.requests[0]["messages"])

    await api.ok("DELETE", f"/v1/sessions/{other}")
    prompt = await prompt_of(api, session, answer)
    assert prompt["caveats"] == ["erased"]
    assert "7741" not in str(prompt)
