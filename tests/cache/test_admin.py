import asyncio

import pytest
from sqlalchemy import update

from service.cache.tables import entries
from service.conversation.sessions import now
from tests.cache.desk import ask

QUESTION = "How do I reset my password?"


async def listed(api, query=""):
    return await api.ok("GET", f"/admin/cache{query}")


async def test_entries_are_listed_marked_wrong_and_purged(api, model):
    model.say("A bad answer.")
    await ask(api, QUESTION)
    entry = (await ask(api, QUESTION))["cache"]["entry_id"]
    async with await api.for_tenant("shop") as shop:
        await ask(shop, "Where is the shop?")
        assert (await shop.get("/admin/cache")).status_code == 403

    page = await listed(api, "?limit=1")
    assert (page["entries"], page["hits"], page["has_more"], page["data"][0]["tenant"]) == (2, 1, True, "shop")
    [older] = (await listed(api, f"?after={page['last_id']}"))["data"]
    assert (older["id"], older["question"], older["answer"], older["hits"]) == (entry, QUESTION, "A bad answer.", 1)

    assert (await api.ok("POST", f"/admin/cache/{entry}/wrong"))["wrong"] is True
    assert (await ask(api, QUESTION))["cache"]["reason"] == "marked_wrong"
    assert (await ask(api, QUESTION))["message"]["content"] == "Okay."
    assert (await listed(api, "?wrong=true"))["entries"] == 1

    await api.ok("DELETE", f"/admin/cache/{entry}")
    assert (await api.get(f"/admin/cache/{entry}")).status_code == 404
    assert (await api.post(f"/admin/cache/{entry}/wrong")).status_code == 404
    assert await api.ok("DELETE", "/admin/cache?tenant=default") == {"purged": 1}
    assert await api.ok("DELETE", "/admin/cache") == {"purged": 1}


@pytest.mark.on("embedded")
async def test_words_marked_wrong_are_never_served_again_to_anyone_however_old_the_mark(start, model):
    api = await start(cache_max_entries=1)
    model.respond = lambda _: "A bad answer."
    for user in ("ann", "bob"):
        await ask(api, QUESTION, scope="user", user=user)
    entry = (await ask(api, QUESTION, scope="user", user="ann"))["cache"]["entry_id"]
    await api.ok("POST", f"/admin/cache/{entry}/wrong")
    assert (await ask(api, QUESTION, scope="user", user="bob"))["cache"]["reason"] == "marked_wrong"

    await api.services.database.execute(update(entries).values(expires_at=now()))
    await api.services.cache.maintain()
    model.respond = lambda _: "a bad answer"
    for user in ("ann", "ann", "cat", "cat"):
        report = (await ask(api, QUESTION, scope="user", user=user))["cache"]
        assert (report["hit"], report["reason"], report["stored"]) == (False, "marked_wrong", False)


async def test_entries_are_searched_by_their_words_and_their_user(api, model):
    model.say("Über den Link.", 'Say "hi" (twice).')
    await ask(api, "Wie ändere ich das?", user="ann")
    await ask(api, "What now?")
    for query, questions in {
        "q=ÄNDERE": ["Wie ändere ich das?"],
        "q=über den": ["Wie ändere ich das?"],
        'q="hi" (tw': ["What now?"],
        "q=assistant": [],
        "user=ann": ["Wie ändere ich das?"],
    }.items():
        assert [entry["question"] for entry in (await listed(api, f"?{query}"))["data"]] == questions
    assert [entry["user"] for entry in (await listed(api))["data"]] == [None, "ann"]


@pytest.mark.on("embedded")
async def test_a_purge_with_a_misspelt_filter_removes_nothing(api):
    await ask(api, QUESTION)
    assert (await api.delete("/admin/cache?tennant=shop")).status_code in (400, 422)
    assert (await listed(api))["entries"] == 1


async def test_erasing_a_message_or_a_user_takes_their_entries(api):
    answer = await ask(api, QUESTION)
    await ask(api, "Where is the shop?", user="ann")
    await api.ok("DELETE", f"/v1/sessions/{answer['session_id']}/messages/{answer['message']['id']}")
    await api.ok("DELETE", "/v1/users/ann")
    assert (await listed(api))["entries"] == 0


async def test_entries_expire_and_are_bounded(start):
    brief, api = await start(cache_ttl_hours=0.05 / 3600, worker=False), await start(cache_max_entries=2, worker=False)
    await ask(brief, QUESTION, scope="user", user="ann")
    await asyncio.sleep(0.06)
    assert not (await ask(api, QUESTION, scope="user", user="ann"))["cache"]["hit"]
    for number in range(3):
        await ask(api, f"Where is order {number}?")
    await api.services.cache.maintain()
    assert [entry["question"] for entry in (await listed(api))["data"]] == ["Where is order 2?", "Where is order 1?"]
