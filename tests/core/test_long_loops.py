"""Tool loops that outgrow the prompt, through the whole service."""

import asyncio
from itertools import pairwise

import pytest

from scripts.references import DOCS
from service.storage.log import MessageLog
from tests.project.test_docs import blocks
from tests.support.model import Answer, tool_call

CAP = {"max_prompt_tokens": 4000}
TASK = {"role": "user", "content": "Audit every server."}


def call(n):
    return {"role": "assistant", "content": None, "tool_calls": [tool_call("audit", {"host": f"web-{n}"}, f"c{n}")]}


def result(n):
    finding = "The backup tapes are kept in the cellar. " if n == 5 else ""
    return {"role": "tool", "tool_call_id": f"c{n}", "content": f"{finding}{'Nothing else to report. ' * 30}"}


def steps(first, last):
    return [each for n in range(first, last + 1) for each in (call(n), result(n))]


async def long_loop(api, count, *opening):
    session = await api.session(context=CAP)
    await api.append(session, *opening, *steps(1, count)[:-1])
    return session


@pytest.mark.on("embedded")
async def test_chapters_cover_steps_and_enter_the_prompt_only_at_a_fold(api, model):
    session = await long_loop(api, 60, TASK)
    answers = []
    for n in range(60, 110):
        model.say(Answer(tool_calls=call(n + 1)["tool_calls"]))
        answers.append(await api.turn(session, messages=[result(n)]))
        await api.settled(session)
    reports = [each["context"] for each in answers]
    assert 1 <= len(model.summary_requests) <= 3
    assert reports[-1]["summarised"][0][0] == 2
    for (before, old), (after, new) in pairwise(zip(reports, model.requests, strict=True)):
        assert (new["messages"][: len(old["messages"])] == old["messages"]) == (before["folded"] == after["folded"])
    past = await api.ok("GET", f"/admin/sessions/{session}/turns/{answers[-1]['message']['seq']}/prompt")
    assert (past["messages"], past["exact"]) == (model.requests[-1]["messages"], True)


@pytest.mark.on("embedded")
async def test_later_turns_see_the_loop_and_recall_its_first_steps(api, model):
    session = await long_loop(api, 300, TASK)
    await api.append(session, result(300), {"role": "assistant", "content": "Shall I go on?"})
    await api.settled(session)
    answer = await api.turn(session, "Yes. Where are the backup tapes?")
    sent = model.requests[-1]["messages"]
    assert (TASK in sent, call(300) in sent, answer["context"]["left_out"]) == (True, True, [])
    assert all(expected in str(sent) for expected in ("in the cellar", "<summary", "<folded_steps"))
    await api.turn(session, "Thanks.")
    assert all(expected in str(model.requests[-1]) for expected in (TASK["content"], "web-300"))


@pytest.mark.parametrize(
    "opening",
    [[], ["Hello.", "Hi.", TASK, {"role": "developer", "content": "Be quick."}]],
    ids=["no user message", "after a chat"],
)
async def test_a_cold_replica_reads_a_bounded_part_and_builds_the_same_prompt(start, monkeypatch, opening):
    warm, cold = await start(worker=False), await start(worker=False)
    session = await long_loop(warm, 20, *opening)
    await warm.context(session, messages=[result(20)])
    decoy = call(21) | {"metadata": {"role": "user"}}
    await warm.append(session, result(20), decoy, *steps(21, 500)[1:-1])
    read, rows = MessageLog.read, []

    async def counted_read(*arguments, **keywords):
        rows.extend(found := await read(*arguments, **keywords))
        return found

    monkeypatch.setattr(MessageLog, "read", counted_read)
    asked = {"messages": [result(500)], "context": {"strategy": "summary"}}
    expected = await warm.context(session, **asked)
    assert not rows
    assert await cold.context(session, **asked) == expected
    assert 0 < len(rows) < 300
    assert expected["context"]["verbatim"][0][0] == (1 if opening else expected["context"]["folded"][0][1] + 1)
    assert expected["context"]["records"][0]["first"] == len(opening) + 1
    rows.clear()
    await cold.context(session, **asked)
    assert not rows


@pytest.mark.on("embedded")
async def test_an_erased_step_leaves_the_record(api):
    session = await long_loop(api, 40, TASK)
    assert "web-7)" in str(await api.context(session, messages=[result(40)]))
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{(await api.messages(session))[13]['id']}")
    assert "web-7" not in str(await api.context(session, messages=[result(40)]))


@pytest.mark.on("embedded")
@pytest.mark.parametrize("stored", [True, False])
async def test_a_client_that_resends_its_loop_gets_a_steady_prefix(start, model, stored):
    api = await start(defaults={"context": CAP})
    for n in range(60, 72):
        model.say(Answer(tool_calls=call(n + 1)["tool_calls"]))
        body = {"model": "gpt-4o-mini", "messages": [TASK, *steps(1, n)], "store": stored}
        await api.ok("POST", "/v1/chat/completions", body)
    sent = [each["messages"] for each in model.requests]
    assert all(TASK in each and "<folded_steps" in str(each) for each in sent)
    assert sum(new[: len(old)] != old for old, new in pairwise(sent)) <= 2


@pytest.mark.on("embedded")
async def test_the_manuals_agent_reads_every_page(api, model, monkeypatch, capsys):
    monkeypatch.setenv("LONGTALK_URL", api.url)
    monkeypatch.setenv("LONGTALK_KEY", api.key)
    pages = [Answer(tool_calls=[tool_call("list_orders", {"page": n}, f"c{n}")]) for n in range(1, 21)]
    model.say(*pages, "Seven are lost.")
    (example,) = blocks(DOCS / "how-to" / "agents.md", "python")
    await asyncio.to_thread(exec, example, {})
    assert "folded: [[2, " in (printed := capsys.readouterr().out)
    assert printed.endswith("Seven are lost.\n")
    assert all(f'ORD-{n:04}", "status": "lost' in str(model.requests[-1]) for n in range(137, 1000, 137))
