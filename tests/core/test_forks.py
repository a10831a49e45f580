"""Chains of forks: what they store, and that each reads its own log whichever replica or cache serves it."""

import random

import pytest
from sqlalchemy import select

from service.storage.schema import sessions
from tests.recall.chats import SMALL, filler, quoted

FACT = ("My locker code is 7391.", "Noted.")
ASKED = "What is my locker code?"


async def fork(api, session, through_seq=None):
    body = {} if through_seq is None else {"through_seq": through_seq}
    return (await api.ok("POST", f"/v1/sessions/{session}/fork", body))["id"]


async def chain(api, depth):
    """Sessions that each fork the one before, leaving its last exchange behind."""
    made = [await api.session(context=SMALL)]
    await api.append(made[0], *FACT)
    for level in range(depth):
        stored = await api.append(made[-1], *filler(2, level), "Left behind.", "Yes.")
        made.append(await fork(api, made[-1], stored[1]["seq"]))
    return made


async def contents(api, session, **params):
    page = await api.ok("GET", f"/v1/sessions/{session}/messages", params={"limit": 1000} | params)
    return [message["content"] for message in page["data"]]


async def test_a_deep_fork_stores_no_more_than_a_shallow_one_and_reads_whole(api):
    made = await chain(api, 40)
    rows = {row.id: row for row in await api.services.database.execute(select(sessions))}
    assert len(str(rows[made[-1]])) < len(str(rows[made[1]])) + 20
    log = [*FACT, *(text for level in range(40) for text in filler(2, level))]
    assert await contents(api, made[-1]) == log
    assert await contents(api, made[-1], order="desc", limit=25) == log[::-1][:25]
    assert (await api.ok("GET", f"/v1/sessions/{made[-1]}"))["title"] == FACT[0]
    assert FACT[0] in await quoted(api, made[-1], ASKED)


async def test_a_chain_outlives_its_sessions_and_goes_with_the_last(api):
    made = await chain(api, 6)
    log = await contents(api, made[-1])
    early = await fork(api, made[-1], 5)
    for session in made[:-1]:
        await api.ok("DELETE", f"/v1/sessions/{session}")
    assert await contents(api, made[-1]) == log
    await api.ok("DELETE", f"/v1/sessions/{made[-1]}")
    assert await contents(api, early) == log[:5]
    assert {row.id for row in await api.services.database.execute(select(sessions))} == {*made[:2], early}
    await api.ok("DELETE", f"/v1/sessions/{early}")
    assert not await api.services.database.execute(select(sessions))


@pytest.mark.parametrize("erased", ["before the fork", "after the fork"])
async def test_a_fork_takes_nothing_erased_from_its_parents_caches(start, erased):
    api, other = await start(worker=False), await start(worker=False)
    parent = await api.session(context=SMALL)
    stored = await api.append(parent, *FACT, *filler(120), "The locker code is still 7391.", "Yes.", "Spare.", "Yes.")

    async def erase(*places):
        for place in places:
            await other.ok("DELETE", f"/v1/sessions/{parent}/messages/{stored[place]['id']}")

    child = await fork(api, parent, len(stored) - 2) if erased == "after the fork" else None
    # The fork loses two messages. So may its epoch be that of what is cached for the parent, which lost two others.
    await erase(-1, -2)
    assert "7391" in str(await api.context(parent, ASKED))
    await erase(0, -4)
    assert "7391" not in str(await api.context(child or await fork(api, parent), ASKED))


@pytest.mark.parametrize("recall_scope", ["session", "user"])
async def test_forks_at_random_places_get_the_prompts_that_a_cold_replica_builds(start, recall_scope):
    warm, choose = await start(worker=False), random.Random(1)
    first = await warm.session(user="ada", context=SMALL | {"recall_scope": recall_scope})
    logs = {first: [*FACT, *filler(80)]}
    await warm.append(first, *logs[first])
    for step in range(12):
        parent = choose.choice(list(logs)[-3:])
        await warm.context(parent, ASKED)
        kept = len(logs[parent]) - choose.choice([0, 2, 2, 10, 30])
        child, added = await fork(warm, parent, kept), [f"Shelf {step} has code {step}77.", "Yes.", *filler(24, step)]
        await warm.context(child, ASKED)
        await warm.append(child, *added)
        logs[child] = logs[parent][:kept] + added
    cold = await start(worker=False)
    for session, log in reversed(logs.items()):
        assert await contents(cold, session) == log
        prompts = [await each.context(session, "Which shelf has which code?") for each in (warm, cold)]
        if recall_scope == "session":
            assert prompts[0] == prompts[1]
        for prompt in prompts:
            own = {message["id"] for message in await cold.messages(session)}
            assert prompt["context"]["recalled"]
            assert all((each["id"] not in own) == each.get("foreign", False) for each in prompt["context"]["recalled"])


async def test_a_forks_title_is_the_first_user_message_that_it_holds(api):
    parent = await api.session()
    await api.append(parent, {"role": "assistant", "content": "Welcome."}, {"role": "user", "content": "Tea?"})
    child = await fork(api, parent, 1)
    await api.append(child, "Coffee?")
    await fork(api, child)
    listed = (await api.ok("GET", "/v1/sessions", params={"order": "asc"}))["data"]
    assert [session["title"] for session in listed] == ["Tea?", "Coffee?", "Coffee?"]
