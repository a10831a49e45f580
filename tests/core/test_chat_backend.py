"""What a chat product needs beside turns: a sidebar, shared system prompts, feedback, hand-over and CORS."""

import asyncio

import orjson
import pytest
from pydantic import ValidationError

from service.conversation.settings import Settings
from tests.support.model import Answer
from tests.support.service import eventually

embedded = pytest.mark.on("embedded")


async def listed(api, field="id", **params):
    """Every page, two sessions at a time."""
    found = []
    while True:
        page = await api.ok("GET", "/v1/sessions", params=params | {"limit": 2})
        found += [each[field] for each in page["data"]]
        if not page["has_more"]:
            return found
        params["after"] = page["last_id"]


async def test_a_title_is_the_opening_words_until_one_is_set_and_is_erased_with_them(api):
    session = await api.session()
    assert await listed(api, "title") == [None]
    _, first, *_ = await api.append(
        session,
        {"role": "assistant", "content": 'I said "role":"user".'},
        *[{"role": "user", "content": text} for text in ("  Where is\n订单 48213?", "word " * 999)],
    )
    fork = await api.ok("POST", f"/v1/sessions/{session}/fork")
    early = await api.ok("POST", f"/v1/sessions/{session}/fork", {"through_seq": 1})
    photo = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4000}}
    await api.append(early["id"], {"role": "user", "content": [photo, {"type": "text", "text": "What is this?"}]})
    assert await listed(api, "title") == ["What is this?", fork["title"], "Where is 订单 48213?"]

    await api.ok("PATCH", f"/v1/sessions/{session}", {"title": "Order"})
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{first['id']}")
    assert (await listed(api, "title"))[1:] == [" ".join(["word"] * 12) + "…", "Order"]
    assert (await api.ok("PATCH", f"/v1/sessions/{session}", {"title": None}))["title"].startswith("word")


async def test_sessions_sort_by_last_activity_and_filter_by_metadata(api):
    labels = [{"box": "a", "n": 1}, {"x": {"box": "a"}}, {"x": {"box": "a"}}, {"x": {"box": "a"}, "box": "\0"}]
    labels += [{"box": "a", "n": "1"}, {"box": "A", "n": 12}, {"box": '5"%', "old": True}]
    ids = [await api.session(metadata=each) for each in labels]
    await api.turn(ids[2], "hi"), await api.append(ids[0], "hi")
    by_activity = [ids[at] for at in (0, 2, 6, 5, 4, 3, 1)]
    assert await listed(api, sort="updated_at") == by_activity
    assert await listed(api, sort="updated_at", order="asc") == by_activity[::-1]
    for filters, expected in [
        ({"metadata[box]": "a"}, [0, 4]),
        ({"metadata[box]": "a", "metadata[n]": "1"}, [0, 4]),
        ({"metadata[box]": '5"%', "metadata[old]": "true"}, [6]),
        ({"metadata[box]": "\0"}, [3]),
        ({"metadata[none]": "null"}, []),
    ]:
        assert await listed(api, sort="updated_at", **filters) == [ids[at] for at in expected]
    assert (await api.get("/v1/sessions?metadata=a")).status_code == 400


async def test_an_external_id_finds_or_creates_one_session(api):
    body = {"external_id": "T-1", "user": "ada", "title": "Ticket"}
    answers = await asyncio.gather(*(api.post("/v1/sessions", json=body) for _ in range(5)))
    assert sorted(each.status_code for each in answers) == [200] * 4 + [201]
    [session] = {each.json()["id"] for each in answers}
    assert await listed(api, external_id="T-1") == [session]
    fork = await api.ok("POST", f"/v1/sessions/{session}/fork")
    assert (await api.post("/v1/sessions", json=body | {"user": "bob"})).status_code == 409
    assert (await api.patch(f"/v1/sessions/{fork['id']}", json={"external_id": "T-1"})).status_code == 409
    async with await api.for_tenant("shop") as shop:
        assert await shop.session(**body) != session

    exported = (await api.get("/v1/export", params={"session": session})).content
    assert "external_id" in (await api.post("/v1/import", content=exported)).json()["error"]["message"]
    await api.ok("DELETE", f"/v1/sessions/{session}")
    await api.post("/v1/import", content=exported)
    assert await listed(api, "title", external_id="T-1") == ["Ticket"]


@embedded
async def test_sessions_follow_the_servers_or_tenants_system_prompt_unless_they_have_their_own(start, model):
    api = await start(defaults={"system": "Old."})
    follows, own, none = [await api.session(system=system) for system in (None, "Own.", "")]
    await api.turn(follows, "hi")
    assert (await api.ok("GET", f"/admin/sessions/{follows}/turns/2/prompt"))["messages"][0]["content"] == "Old."
    api = await start(defaults={"system": "New."}, tenants={"shop": {"system": "Shop."}, "bar": {"cache": {}}})
    for session in (follows, own, none):
        await api.turn(session, "hi")
    for tenant in ("shop", "bar"):
        async with await api.for_tenant(tenant) as client:
            await client.turn(await client.session(), "hi")
    assert [each["messages"][0]["content"] for each in model.requests] == [
        "Old.",
        "New.",
        "Own.",
        "hi",
        "Shop.",
        "New.",
    ]


async def test_message_metadata_is_kept_but_never_sent_or_counted(api, model):
    session = await api.session(cache={"mode": "exact"})
    path = f"/v1/sessions/{session}/messages"
    said = {"role": "user", "content": "hi"}
    reply = (await api.turn(session, messages=[said | {"metadata": {"page": "zanzibar " * 50}}]))["message"]
    await api.ok("PATCH", f"{path}/{reply['id']}", {"metadata": {"rating": "zanzibar"}})
    [plain] = await api.append(session, said)
    await api.turn(session, "more")
    first, second, *_ = await api.messages(session)
    assert (first["tokens"], second["metadata"], second["pinned"]) == (plain["tokens"], {"rating": "zanzibar"}, False)
    assert b"zanzibar" not in orjson.dumps([model.requests, await api.context(session, "hi", format="anthropic")])
    assert '"rating":"zanzibar"' in (await api.get("/v1/export")).text
    assert "metadata" not in await api.ok("PATCH", f"{path}/{reply['id']}", {"metadata": None})

    # What Ada says of a shared opening would show in other users' forks, and outlast erasing her.
    fork = (await api.ok("POST", f"/v1/sessions/{session}/fork"))["id"]
    await api.ok("PATCH", f"/v1/sessions/{fork}", {"user": "ada"})
    assert (await api.patch(f"/v1/sessions/{fork}/messages/{reply['id']}", json={"metadata": {}})).status_code == 400


@embedded
async def test_the_model_is_quiet_during_a_hand_over_and_then_knows_what_the_person_said(api, model):
    session, gate = await api.session(), asyncio.Event()
    model.say(Answer("One moment.", gate=gate))
    under_way = asyncio.create_task(api.turn(session, "A person, please."))
    await eventually(lambda: model.requests)
    await api.ok("PATCH", f"/v1/sessions/{session}", {"paused": True})
    gate.set()
    await under_way
    chat = {"messages": [{"role": "user", "content": "Hello?"}]}
    for refused in (
        await api.try_turn(session, "Hello?", stream=True),
        await api.post("/v1/chat/completions", json=chat, headers={"x-session-id": session}),
    ):
        assert (refused.status_code, refused.json()["error"]["code"]) == (409, "session_paused")
    await api.append(session, "Hello?", {"role": "assistant", "name": "Sam", "content": "Your case is 7731."})
    assert (len(model.requests), await listed(api, paused=True)) == (1, [session])
    await api.ok("PATCH", f"/v1/sessions/{session}", {"paused": False})
    await api.turn(session, "Which case?")
    assert model.requests[-1]["messages"][-2] == {"role": "assistant", "name": "Sam", "content": "Your case is 7731."}


@embedded
async def test_only_listed_origins_may_call_from_a_page(start):
    closed, api = await start(), await start(cors_origins=["https://Shop.example:443/"])
    asking = {"access-control-request-method": "PATCH", "access-control-request-headers": "authorization,last-event-id"}
    for server, origin, allowed in [
        (api, "https://shop.example", True),
        (api, "https://shop.example.org", False),
        (closed, "https://shop.example", False),
    ]:
        keyless = {"origin": origin, "authorization": ""}
        preflight = await server.options("/v1/sessions", headers=keyless | asking)
        assert preflight.is_success is allowed
        for answer in (preflight, await server.get("/v1/sessions", headers=keyless)):
            assert answer.headers.get("access-control-allow-origin") == (origin if allowed else None)
    for origin in ("*", "shop.example", "https://shop.example/chat"):
        with pytest.raises(ValidationError, match="a scheme and a host"):
            Settings(cors_origins=[origin])
