"""Whose words recall and search can reach."""

import pytest

from tests.recall.chats import SMALL, chat_with, filler, quoted, search

SECRET = "My passport number is X4471."
ASKED = "What is my passport number?"
ACROSS = SMALL | {"recall_scope": "user"}


async def test_user_scope_reaches_that_users_sessions_and_no_others(api):
    await api.append(await api.session(user="ada"), SECRET, "Noted.")
    await api.append(await api.session(user="bo"), "My passport number is B0001.", "Noted.")
    await api.append(await api.session(), "My passport number is N0002.", "Noted.")
    async with await api.for_tenant("other") as other:
        await other.append(await other.session(user="ada"), "My passport number is T0003.", "Noted.")
        assert [each["content"] for each in await search(other, "passport", user="ada")] == [
            "My passport number is T0003."
        ]
    text = await quoted(api, await api.session(user="ada", context=ACROSS), ASKED)
    assert SECRET in text
    assert "000" not in text
    assert await quoted(api, await api.session(user="ada", context=SMALL), ASKED) == ""
    assert await quoted(api, await api.session(context=ACROSS), ASKED) == ""


@pytest.mark.parametrize("how", ["message", "session"])
async def test_user_scope_follows_what_other_sessions_gain_and_lose(api, how):
    first, second = await api.session(user="ada"), await api.session(user="ada", context=ACROSS)
    await api.append(first, *filler(4))
    await api.append(second, *filler(4))
    assert SECRET not in await quoted(api, second, ASKED)
    [secret] = await api.append(first, SECRET)
    assert SECRET in await quoted(api, second, ASKED)
    await api.ok("DELETE", f"/v1/sessions/{first}" + (f"/messages/{secret['id']}" if how == "message" else ""))
    assert SECRET not in await quoted(api, second, ASKED)
    assert await search(api, "passport", user="ada") == []


async def test_erased_text_is_recalled_by_no_replica_and_no_fork(start):
    api, replica = await start(), await start(worker=False)
    session = await chat_with(api, SECRET, "Noted.", "My locker code is 7391.", "Noted.")
    fork = (await api.ok("POST", f"/v1/sessions/{session}/fork", {}))["id"]
    for each in (session, fork):
        assert SECRET in await quoted(replica, each, ASKED)
    [found] = await search(api, "passport", session=session)
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{found['id']}")
    for each in (session, fork):
        assert "X4471" not in await quoted(replica, each, ASKED)
        await api.settled(each)
        assert await search(replica, "passport X4471", session=each) == []
        assert "7391" in await quoted(replica, each, "What is my locker code?")


async def test_a_fork_reaches_its_ancestor_only_up_to_the_fork_point(api):
    parent = await chat_with(api, SECRET, "Noted.", "My visa number is V9000.", "Noted.", user="ada")
    fork = (await api.ok("POST", f"/v1/sessions/{parent}/fork", {"through_seq": 42}))["id"]
    await api.append(fork, "My ticket number is T5.", *filler(99))
    await api.settled(fork)
    assert {each["seq"] for each in await search(api, "number", session=fork)} == {41, 43}
    assert await search(api, "visa", session=fork) == []
    assert await search(api, "ticket", session=parent) == []
    assert "V9000" not in await quoted(api, fork, "What is my visa number?")
    across = await quoted(api, fork, "What are my visa and passport numbers?", context=ACROSS)
    assert across.count(SECRET) == across.count("V9000") == 1


async def test_search_gives_whole_messages_best_first_with_their_passage(api):
    session = await api.session(user="ada", context={"strategy": "window"})
    document = " ".join([*filler(100), "The Lisbon tram is yellow.", *filler(100)])
    await api.append(session, "I like Lisbon.", "Me too.", document, "我的护照号码是E123。")
    page = await api.ok("POST", "/v1/search", {"query": "Lisbon trams", "session": session, "limit": 1})
    [best] = page["data"]
    assert (best["content"], best["seq"], best["session_id"], page["has_more"]) == (document, 3, session, True)
    passage = best["passage"]
    assert "The Lisbon tram is yellow." in passage["text"] == document[passage["start"] : passage["end"]] != document
    assert [each["seq"] for each in await search(api, "Lisbon trams", user="ada")] == [3, 1]
    assert [each["seq"] for each in await search(api, "护照", user="ada")] == [4]
    assert await search(api, "Lisbon", user="nobody") == []
    assert await search(api, "Lisbon", session=await api.session()) == []


@pytest.mark.on("embedded")
async def test_search_needs_exactly_one_scope_of_the_callers_own(api):
    session = await api.session()
    for body in ({"query": "x"}, {"query": "x", "session": session, "user": "ada"}, {"query": "", "user": "ada"}):
        assert (await api.post("/v1/search", json=body)).status_code in (400, 422)
    async with await api.for_tenant("other") as other:
        assert (await other.post("/v1/search", json={"query": "x", "session": session})).status_code == 404
