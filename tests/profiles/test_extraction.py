import asyncio

import pytest
from sqlalchemy import update

from service.profiles.tables import progress
from tests.profiles.conftest import choose_by_words
from tests.support.model import Answer, Failure, tool_call
from tests.support.service import eventually

embedded = pytest.mark.on("embedded")
OLD, NEW, ALLERGY = "I live at 1 Old Street.", "We moved to 2 New Street.", "I'm allergic to peanuts."


def small_talk(turns):
    return [line for n in range(turns) for line in (f"Tell me about topic {n}.", "Here is a long answer. " * 5)]


async def test_a_newer_fact_replaces_the_older_which_stays_in_the_history(api, ada):
    first = await ada.says(f"Hello. {OLD} {ALLERGY} Any ideas?", "Noted.")
    await ada.says(NEW, "Noted.")
    assert await ada.profile() == [ALLERGY, NEW]
    old, _, new = await ada.entries(history=True)
    assert (old["text"], old["topic"], old["replaced_by"]) == (OLD, "home", new["id"])
    assert old["source"] == {"session_id": first, "message_id": (await api.messages(first))[0]["id"], "seq": 1}
    prompt = await ada.prompt("Send it to my address.")
    shown = prompt["messages"][0]
    assert (shown["role"], NEW in shown["content"], OLD in shown["content"]) == ("user", True, False)
    assert new["said_at"][:10] in shown["content"] and new["id"] in prompt["context"]["profile"]
    assert (await api.ok("GET", "/admin/usage", params={"kind": "profile"}))["totals"]["spent"]["calls"] == 2


@embedded
async def test_only_the_users_prose_is_offered_with_the_question_that_it_answered(api, ada):
    session = await ada.session(
        "Hi.\n```\nprint('Code Street')\n```",
        {"role": "assistant", "tool_calls": [tool_call("find")]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Tool Street"},
        {"role": "assistant", "content": "I like Assistant Street. Where do you live?"},
        "Berlin, at 4 Mill St. Apt. 2.",
    )
    await api.turn(session, "Thanks.", background="Background Street")
    await ada.goes_quiet()
    [asked] = ada.asked
    assert ("Street" in asked, "(asked: Where do you live?) Berlin" in asked) == (False, True)
    assert await ada.profile() == ["Berlin, at 4 Mill St. Apt. 2."]


@embedded
async def test_nothing_is_read_without_the_user_scope(api, ada):
    await ada.session(OLD, "Noted.", recall_scope="session")
    await ada.goes_quiet()
    assert ada.asked == []


@embedded
async def test_a_session_gets_one_call_for_ten_turns_and_the_next_session_takes_what_is_left(api, ada):
    session, lines = await ada.session(max_history_tokens=500), small_talk(34)
    for turn in range(34):
        await api.append(session, *lines[2 * turn : 2 * turn + 2])
        await ada.goes_quiet()
        assert len(ada.asked) == max((turn + 1) // 10, 1)
    await api.append(session, NEW, "Noted.")
    await ada.goes_quiet()
    await ada.says("Tell me a joke.", "No.")
    assert (len(ada.asked), await ada.profile()) == (4, [NEW])


@embedded
async def test_a_fold_reads_a_long_session_that_never_goes_quiet(api, ada):
    await ada.session(ALLERGY, "Noted.", *small_talk(40), max_history_tokens=500)
    await api.services.worker.drain()
    assert await ada.profile() == [ALLERGY]


@embedded
@pytest.mark.parametrize(
    "junk",
    [
        "The user lives on the Moon.",
        "1 home\n99 home replaces 1",
        "\n".join(f"{n} home replaces 1" for n in range(2, 30)),
        Answer("2 home replaces 1", finish_reason="length"),
        Failure(400),
    ],
    ids=["prose", "wrong numbers", "everything", "cut", "refused"],
)
async def test_junk_changes_nothing_and_is_asked_for_once_more(api, ada, junk):
    await ada.says(OLD, "Noted.")
    ada.choose = lambda body: junk
    await ada.session(*small_talk(15))
    await ada.goes_quiet(tries=4)
    assert (await ada.profile(), len(ada.asked)) == ([OLD], 3)
    assert (await api.ok("GET", "/admin/jobs"))["data"] == []


@embedded
async def test_the_model_cannot_replace_across_topics_or_an_operators_entry_or_a_later_fact(api, ada):
    await ada.says(f"{ALLERGY} {NEW}", "Noted.")
    await api.ok("POST", "/v1/users/ada/profile", {"text": "Lives in York.", "topic": "home"})
    ada.choose = lambda body: "4 home replaces 1, 2, 3"
    await ada.says({"role": "user", "content": OLD, "created_at": "2020-01-01T00:00:00Z"}, "Noted.")
    assert await ada.profile() == [ALLERGY, NEW, "Lives in York."]


async def test_two_sessions_that_end_together_lose_nothing(api, ada):
    await ada.says(OLD, "Noted.")
    gate = asyncio.Event()
    ada.choose = lambda body: Answer(choose_by_words(body), gate=gate)
    await ada.session(NEW, "Noted.")
    first = asyncio.create_task(ada.goes_quiet())
    await eventually(lambda: len(ada.asked) == 2)
    await ada.session(ALLERGY, "Noted.")
    await api.services.database.execute(update(progress).where(progress.c.quiet_at > 0).values(quiet_at=0))
    await api.services.profiles.progress.enqueue_quiet()
    second = asyncio.create_task(api.services.worker.drain())
    await eventually(lambda: len(ada.asked) == 3)
    gate.set()
    await asyncio.gather(first, second)
    assert (set(await ada.profile()), len(ada.asked)) == ({NEW, ALLERGY}, 3)


async def test_a_message_erased_while_the_model_reads_it_never_becomes_an_entry(api, ada):
    gate = asyncio.Event()
    ada.choose = lambda body: Answer(choose_by_words(body), gate=gate)
    session = await ada.session(OLD, "Noted.", ALLERGY, "Noted.")
    working = asyncio.create_task(ada.goes_quiet(tries=2))
    await eventually(lambda: ada.asked)
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{(await api.messages(session))[0]['id']}")
    gate.set()
    await working
    assert [each["text"] for each in await ada.entries(history=True)] == [ALLERGY]
