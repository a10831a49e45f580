import asyncio
from datetime import timedelta

from sqlalchemy import select, update

from service.conversation.sessions import now
from service.storage.schema import sessions
from tests.support.dump import everything_stored
from tests.support.model import Answer
from tests.support.service import eventually

SECRET = "zanzibar"
SMALL = {"max_prompt_tokens": 700}
FILLER = [f"Ordinary line number {place} about hotels and trains and the weather." for place in range(200)]


def keep_secrets(model):
    model.summarise = lambda body: f"It is {SECRET}." if SECRET in str(body) else "Nothing much."


async def fork(api, session, **body):
    return (await api.ok("POST", f"/v1/sessions/{session}/fork", body))["id"]


async def contents(api, session):
    return [message["content"] for message in await api.messages(session)]


async def test_an_erased_message_is_gone_everywhere(start, model):
    keep_secrets(model)
    api, replica = await start(), await start(worker=False)
    session = await api.session(context=SMALL)
    secret, *_ = await api.append(session, f"The password is {SECRET}.", "Noted.", *FILLER)
    await api.ok("PATCH", f"/v1/sessions/{session}/messages/{secret['id']}", {"pinned": True})
    assert SECRET in (await api.settled(session))["text"]
    branch = await fork(api, session)
    assert SECRET in str(await replica.context(branch, "What is the password?"))

    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{secret['id']}")
    for each in (session, branch):
        assert SECRET not in str(await replica.context(each, "What is the password?"))
        assert (await api.settled(each))["text"] == "Nothing much."
    assert SECRET not in await everything_stored(api)


async def test_a_summary_under_way_cannot_bring_erased_text_back(api, model):
    keep_secrets(model)
    session, gate = await api.session(context=SMALL), asyncio.Event()
    model.say_summary(Answer(f"It is {SECRET}.", gate=gate))
    secret, *_ = await api.append(session, f"The password is {SECRET}.", "Noted.", *FILLER)
    await eventually(lambda: model.summary_requests)
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{secret['id']}")
    gate.set()
    assert (await api.settled(session))["text"] == "Nothing much."
    assert SECRET not in await everything_stored(api)


async def test_a_session_erased_in_mid_turn_stays_erased(api, model):
    session, gate = await api.session(), asyncio.Event()
    model.say(Answer(SECRET, gate=gate))
    turn = asyncio.create_task(api.try_turn(session, SECRET))
    await eventually(lambda: model.requests)
    await api.ok("DELETE", f"/v1/sessions/{session}")
    gate.set()
    assert (await turn).status_code == 409
    assert SECRET not in await everything_stored(api)


async def test_an_erased_answer_is_neither_replayed_nor_asked_again(api, model):
    session, key = await api.session(), {"idempotency-key": "k"}
    model.say(SECRET)
    reply = (await api.try_turn(session, "hi", key)).json()["message"]
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{reply['id']}")
    assert (await api.try_turn(session, "hi", key)).json()["error"]["code"] == "answer_erased"
    assert SECRET not in await everything_stored(api)


async def test_forks_share_their_past_and_not_their_future(api, model):
    session = await api.session(system="Rules.")
    await api.append(session, "a", "b", "c", "d")
    child = await fork(api, session, through_seq=2)
    await api.turn(child, "other")
    grandchild = await fork(api, child, through_seq=3)
    assert [message["content"] for message in model.requests[0]["messages"]] == ["Rules.", "a", "b", "other"]
    assert [await contents(api, each) for each in (session, grandchild)] == [list("abcd"), ["a", "b", "other"]]
    read = await api.ok("GET", f"/v1/sessions/{grandchild}")
    assert read["history_tokens"] == sum(message["tokens"] for message in await api.messages(grandchild))
    assert (await api.post(f"/v1/sessions/{child}/fork", json={"through_seq": 9})).status_code == 400


async def test_a_fork_gets_no_summary_of_what_came_after_it(api, model):
    keep_secrets(model)
    session = await api.session(context=SMALL)
    for lines in (FILLER[:60], [SECRET, "ok", *FILLER[60:120]]):
        await api.append(session, *lines)
        await api.settled(session)
    assert (await api.summary(await fork(api, session, through_seq=60)))["text"] == "Nothing much."


async def test_erasing_a_parent_leaves_its_fork_only_what_they_shared(api):
    session = await api.session(system=f"{SECRET} rules")
    await api.append(session, "shared", "b", SECRET, "d")
    child = await fork(api, session, through_seq=2)
    await api.ok("PATCH", f"/v1/sessions/{child}", {"system": None})
    await api.ok("DELETE", f"/v1/sessions/{session}")
    await api.turn(child, "on")
    assert await contents(api, child) == ["shared", "b", "on", "Okay."]
    assert (await api.get(f"/v1/sessions/{session}")).status_code == 404
    assert SECRET not in await everything_stored(api)
    await api.ok("DELETE", f"/v1/sessions/{child}")
    assert not await api.services.database.execute(select(sessions))


async def test_erasing_a_user_takes_all_their_sessions_and_no_others(api, model):
    keep_secrets(model)
    kept, first, second = [await api.session(user=user, context=SMALL) for user in ("bob", "a/da", "a/da")]
    await api.append(kept, "mine")
    for each in (first, second):
        await api.append(each, SECRET, "ok", *FILLER)
        await api.settled(each)
    await fork(api, first)
    assert (await api.ok("DELETE", "/v1/users/a%2Fda"))["sessions"] == 3
    stored = await everything_stored(api)
    assert (SECRET in stored, "a/da" in stored, await contents(api, kept)) == (False, False, ["mine"])
    redis_client = api.services.redis
    assert not await redis_client.try_call(lambda redis: redis.get(redis_client.key(first, "summary")))


async def test_retention_erases_sessions_left_unused(start):
    api = await start(worker=False)
    old, fresh = await api.session(), await api.session()
    aging = update(sessions).where(sessions.c.id == old).values(updated_at=now() - timedelta(days=8))
    await api.services.database.execute(aging)
    await start(retention_days=7)

    async def only_fresh():
        return [each["id"] for each in (await api.ok("GET", "/v1/sessions"))["data"]] == [fresh]

    assert await eventually(only_fresh)


async def test_a_user_whose_name_looks_like_a_profile_entrys_path_can_be_erased(api):
    session = await api.session(user="accounts/profile/17")
    assert (await api.ok("DELETE", "/v1/users/accounts/profile/17"))["sessions"] == 1
    assert (await api.get(f"/v1/sessions/{session}")).status_code == 404


async def test_a_mistyped_profile_entry_is_not_reported_as_removed(api):
    await api.ok("POST", "/v1/users/ada/profile", {"text": "Likes tea."})
    for ending in ("", "/", "/undefined", "/entry_" + "0" * 32):
        assert (await api.delete(f"/v1/users/ada/profile{ending}")).status_code == 404
    assert len((await api.ok("GET", "/v1/users/ada/profile"))["data"]) == 1
