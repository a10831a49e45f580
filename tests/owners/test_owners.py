"""Text stays with its owner, and an erase reaches exactly what came from it."""

import asyncio
from datetime import timedelta

import openai
import pytest
from agents import Agent, ModelSettings, OpenAIConversationsSession, OpenAIResponsesModel, Runner

from service.conversation.sessions import now
from tests.openai.talk import rows, said, sessions, user
from tests.support.dump import everything_stored
from tests.support.model import MODEL, Answer
from tests.support.service import eventually

pytestmark = pytest.mark.on("embedded")


async def respond(api, text, after=None, headers=None, **body):
    body = {"input": text, "previous_response_id": after and after["id"], **body}
    return await api.ok("POST", "/v1/responses", body, headers=headers)


async def test_each_branch_of_an_ownerless_response_has_its_own_owner(api, model):
    primer = await respond(api, "Primer")
    alice, bob = [await respond(api, f"I am {name}", primer, user=name) for name in ("alice", "bob")]
    assert [each["user"] for each in await sessions(api)] == [None, "alice", "bob"]

    await api.ok("DELETE", "/v1/users/alice")
    await respond(api, "On", bob)
    assert said(model.requests[-1]) == ["Primer", "Okay.", "I am bob", "Okay.", "On"]
    assert (await api.get(f"/v1/responses/{alice['id']}")).status_code == 404
    await api.ok("DELETE", "/v1/users/bob")
    assert "I am" not in await everything_stored(api)
    assert (await api.get(f"/v1/responses/{primer['id']}")).is_success


async def test_a_turn_that_names_another_user_is_refused_on_every_way_in(api, model):
    session, first = await api.session(user="alice"), await respond(api, "One", user="alice")
    await respond(api, "Two", first)
    compacted = (await api.ok("POST", "/v1/responses/compact", {"previous_response_id": first["id"]}))["output"]
    asked, before = len(model.requests), await rows(api, "sessions")
    for path, body in [
        (f"/v1/sessions/{session}/turns", {"content": "Hi"}),
        ("/v1/chat/completions", {"messages": [user("Hi")]}),
        *(
            ("/v1/responses", {"input": "Hi", "store": store} | named)
            for store in (True, False)
            for named in (
                {"conversation": session},
                {"previous_response_id": first["id"]},
                {"input": [*compacted, user("Hi")]},
                {"input": [{"type": "item_reference", "id": first["output"][0]["id"]}, user("Hi")]},
            )
        ),
    ]:
        refused = await api.post(path, json=body | {"user": "bob"}, headers={"x-session-id": session})
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, "user_mismatch"), body
    assert (len(model.requests), await rows(api, "sessions")) == (asked, before)


async def test_opening_instructions_go_with_the_response_that_brought_them(api, model):
    first = await respond(api, [{"role": "developer", "content": "secret rules"}, user("One")])
    second, branch = await respond(api, "Two", first), await respond(api, "Other", first)
    third = await respond(api, "Three", second)
    await api.ok("POST", "/v1/responses/compact", {"previous_response_id": third["id"]})
    await api.ok("DELETE", f"/v1/responses/{second['id']}")
    await respond(api, "On", third)
    assert said(model.requests[-1])[0] == "secret rules"

    await api.ok("DELETE", f"/v1/responses/{first['id']}")
    await respond(api, "On", branch)
    assert said(model.requests[-1]) == ["Other", "Okay.", "On"]
    assert "secret" not in await everything_stored(api)


@pytest.mark.parametrize("parent_is_erased_first", [False, True])
async def test_erasing_a_user_reaches_what_an_ownerless_fork_took(api, parent_is_erased_first):
    parent = await api.session(system="secret rules", metadata={"note": "secret"})
    await api.turn(parent, "secret words")
    fork = (await api.ok("POST", f"/v1/sessions/{parent}/fork", headers={"idempotency-key": "k"}))["id"]
    await api.turn(fork, "Its own")
    await api.ok("PATCH", f"/v1/sessions/{parent}", {"user": "alice"})
    if parent_is_erased_first:
        await api.ok("DELETE", f"/v1/sessions/{parent}")
    await api.ok("DELETE", "/v1/users/alice")
    stored = await everything_stored(api)
    assert ("secret" in stored, "alice" in stored) == (False, False)
    assert [message["content"] for message in await api.messages(fork)] == ["Its own", "Okay."]


async def test_an_erased_session_leaves_its_fork_no_instructions_or_metadata(api):
    first = await respond(api, "One", instructions="secret", metadata={"note": "secret"})
    session = first["longtalk"]["session_id"]
    await api.ok("POST", f"/v1/sessions/{session}/fork")
    await api.ok("DELETE", f"/v1/sessions/{session}")
    assert "secret" not in await everything_stored(api)


async def test_an_erase_follows_an_item_that_was_copied_by_reference(api, client, model):
    model.say("secret")
    first = await respond(api, "One", user="alice")
    reference = {"type": "item_reference", "id": first["output"][0]["id"]}
    await respond(api, [user("Quote:"), reference, user("Well?")])
    await client.conversations.create(items=[reference])
    assert [each["user"] for each in await sessions(api)] == ["alice"] * 3
    await api.ok("DELETE", f"/v1/responses/{first['id']}")
    assert "secret" not in await everything_stored(api)


async def test_the_agents_sdk_session_becomes_its_users(api, client):
    settings = ModelSettings(extra_args={"user": "alice"})
    agent = Agent("Support", model=OpenAIResponsesModel(MODEL, client), model_settings=settings)
    session = OpenAIConversationsSession(openai_client=client)
    for text in ("secret", "More"):
        await Runner.run(agent, text, session=session)
    await api.ok("DELETE", "/v1/users/alice")
    assert "secret" not in await everything_stored(api)
    with pytest.raises(openai.NotFoundError):
        await session.get_items()


@pytest.mark.on("embedded", "postgres")
@pytest.mark.parametrize("doomed", [0, 1], ids=["in the primer's session", "in a fork"])
async def test_deleting_one_response_leaves_the_primers_other_chains_alone(start, model, doomed):
    api, gate = await start(worker=False), asyncio.Event()
    primer = await respond(api, "Primer")
    chains = [await respond(api, f"Chain {n}", primer, {"idempotency-key": str(n)}) for n in range(8)]
    model.say(Answer("Slowly.", gate=gate))
    running = asyncio.create_task(respond(api, "On", chains[5]))
    await eventually(lambda: len(model.requests) == 10)
    jobs = await rows(api, "jobs")

    await api.ok("DELETE", f"/v1/responses/{chains[doomed]['id']}")
    gate.set()
    assert (await running)["status"] == "completed"
    assert await respond(api, "Chain 6", primer, {"idempotency-key": "6"}) == chains[6]
    assert await rows(api, "jobs") - jobs <= 2
    assert f"Chain {doomed}" not in await everything_stored(api)


@pytest.mark.parametrize("store_it", [True, False])
async def test_a_primer_that_is_continued_does_not_expire(api, store_it):
    primer, since = await respond(api, "Primer"), now()
    await respond(api, "Today", primer, user="alice", store=store_it)
    await api.services.eraser.erase_unused(since, ("chat", "responses"))
    await respond(api, "Tomorrow", primer, user="bob")
    assert await api.services.eraser.erase_unused(now() + timedelta(seconds=1)) == 2 + store_it


@pytest.mark.on("embedded", "postgres")
async def test_a_change_of_settings_or_pins_leaves_a_running_turn_alone(api, model):
    session, gate = await api.session(context={"pin_keywords": ["urgent"]}), asyncio.Event()
    first, _ = await api.append(session, "One", "Okay.")
    model.say(Answer("All of it.", gate=gate, hold_after=1))
    running = asyncio.create_task(api.stream_turn(session, "An urgent one"))
    await eventually(lambda: model.requests)
    await api.ok("PATCH", f"/v1/sessions/{session}", {"system": "New rules.", "user": "alice"})
    await api.ok("PATCH", f"/v1/sessions/{session}/messages/{first['id']}", {"pinned": True})
    gate.set()
    assert (await running)[-1][0] == "done"
    assert [message["pinned"] for message in await api.messages(session)] == [True, False, True, False]
    await api.turn(session, "Next")
    assert said(model.requests[-1])[0] == "New rules."
