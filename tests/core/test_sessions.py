import asyncio

import pytest


async def test_a_session_is_created_read_changed_and_erased(api):
    made = await api.post(
        "/v1/sessions", json={"system": "Be brief.", "user": "ada", "context": {"strategy": "window"}}
    )
    assert made.status_code == 201
    path = f"/v1/sessions/{made.json()['id']}"
    assert await api.ok("GET", path) == made.json()

    changed = await api.ok("PATCH", path, {"context": {"max_prompt_tokens": 900}, "metadata": {"plan": "gold"}})
    assert (changed["context"]["strategy"], changed["context"]["max_prompt_tokens"]) == ("window", 900)
    assert (changed["system"], changed["metadata"]) == ("Be brief.", {"plan": "gold"})
    assert (await api.ok("PATCH", path, {"system": None}))["system"] is None
    assert (await api.patch(path, json={"user": "bob"})).json()["error"]["param"] == "user"

    assert (await api.ok("DELETE", path))["deleted"]
    assert (await api.get(path)).json()["error"]["code"] == "session_not_found"


async def test_sessions_page_by_cursor_in_both_orders(api):
    ids = [await api.session(user="ada" if place % 2 else "bob") for place in range(5)]
    first = await api.ok("GET", "/v1/sessions", params={"limit": 3})
    rest = await api.ok("GET", "/v1/sessions", params={"limit": 3, "after": first["last_id"]})
    assert [each["id"] for each in first["data"] + rest["data"]] == ids[::-1]
    assert (first["has_more"], rest["has_more"]) == (True, False)
    adas = await api.ok("GET", "/v1/sessions", params={"user": "ada", "order": "asc"})
    assert [each["id"] for each in adas["data"]] == [ids[1], ids[3]]


async def test_messages_page_by_cursor_even_past_an_erased_one(api):
    session = await api.session()
    stored = await api.append(session, *"abcde")
    path = f"/v1/sessions/{session}/messages"
    await api.ok("DELETE", f"{path}/{stored[2]['id']}")
    for order, expected in (("asc", "de"), ("desc", "ba")):
        page = await api.ok("GET", path, params={"after": stored[2]["id"], "order": order})
        assert "".join(each["content"] for each in page["data"]) == expected


async def test_odd_text_is_read_back_unchanged(api, model):
    odd = "nul \x00 <|endoftext|> 你好 👩‍👩‍👧"
    session = await api.session(system=odd, metadata={odd: odd})
    model.say(odd)
    await api.turn(session, odd)
    assert [each["content"] for each in await api.messages(session)] == [odd, odd]
    read = await api.ok("GET", f"/v1/sessions/{session}")
    assert (read["system"], read["metadata"]) == (odd, {odd: odd})


async def test_half_a_surrogate_pair_is_mended(api):
    session = await api.session()
    await api.ok("POST", f"/v1/sessions/{session}/turns", content=rb'{"content": "\ud83d\ude00 \\ud83d hi \ud83d"}')
    assert (await api.messages(session))[0]["content"] == "😀 \\ud83d hi \ufffd"


async def test_appended_messages_keep_their_fields_and_time(api, model):
    session = await api.session()
    message = {"role": "assistant", "content": "x", "name": "bot", "reasoning_content": "because"}
    await api.append(session, message | {"created_at": "2024-03-01T08:00:00+08:00"})
    [read] = await api.messages(session)
    assert read.items() >= (message | {"created_at": "2024-03-01T00:00:00+00:00", "seq": 1}).items()
    assert not model.requests


@pytest.mark.on("embedded")
async def test_bad_input_names_its_cause_and_stores_nothing(api):
    session = await api.session()
    good = {"role": "user", "content": "fine"}
    for route, body, cause in [
        ("messages", {"messages": [good, {"role": "robot", "content": "x"}]}, "messages.1.role"),
        ("messages", {"messages": [{"role": "tool", "content": "x"}]}, "tool_call_id"),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "messages.0.content.0"),
        ("messages", {"messages": [good] * 1001}, "1000"),
        ("turns", {}, "`content` or `messages`"),
        ("turns", {"content": "x", "context": {"stratgy": "tail"}}, "context.stratgy"),
        ("turns", {"content": "x", "n": 2}, "`n`"),
        ("turns", {"content": "x", "max_tokens": "many"}, "max_tokens"),
        ("turns", {"content": "x", "base_url": "elsewhere"}, "base_url"),
        ("turns", {"messages": [{"role": "tool", "tool_call_id": "call_9", "content": "x"}]}, "call_9"),
    ]:
        response = await api.post(f"/v1/sessions/{session}/{route}", json=body)
        assert (response.status_code, cause in response.json()["error"]["message"]) == (400, True), response.text
    broken = await api.post(f"/v1/sessions/{session}/turns", content=b'{"content": ')
    assert broken.json()["error"]["code"] == "invalid_json"
    assert await api.messages(session) == []


async def test_a_key_makes_creating_and_appending_safe_to_retry(api):
    once = {"idempotency-key": "k"}
    made = await asyncio.gather(*(api.ok("POST", "/v1/sessions", {}, headers=once) for _ in range(3)))
    assert made[0] == made[1] == made[2]
    path, body = f"/v1/sessions/{made[0]['id']}/messages", {"messages": [{"role": "user", "content": "x"}]}
    assert await api.ok("POST", path, body, headers=once) == await api.ok("POST", path, body, headers=once)
    assert len(await api.messages(made[0]["id"])) == len((await api.ok("GET", "/v1/sessions"))["data"]) == 1


async def test_counts_follow_a_change_of_model(api):
    session = await api.session(model="gpt-4o-mini")
    [before] = await api.append(session, "请问这个商品可以退货吗？运费由谁承担？")
    await api.turn(session, "hello")
    await api.ok("PATCH", f"/v1/sessions/{session}", {"model": "gpt-4"})
    await api.settled(session)
    after = await api.messages(session)
    assert after[0]["tokens"] > before["tokens"]
    assert (await api.ok("GET", f"/v1/sessions/{session}"))["history_tokens"] == sum(each["tokens"] for each in after)
    answer = await api.turn(session, "again")
    assert answer["context"]["prompt_tokens"] == answer["usage"]["prompt_tokens"]


@pytest.mark.on("embedded")
async def test_server_and_tenant_defaults_lie_under_a_sessions_own(start):
    api = await start(
        defaults={"context": {"strategy": "window", "max_history_tokens": 500}},
        tenants={"shop": {"context": {"max_history_tokens": 900}}},
    )
    async with await api.for_tenant("shop") as shop:
        context = (await shop.ok("POST", "/v1/sessions", {"context": {"reserve_tokens": 7}}))["context"]
    assert (context["strategy"], context["max_history_tokens"], context["reserve_tokens"]) == ("window", 900, 7)


@pytest.mark.on("embedded")
async def test_a_conversations_id_names_its_session_everywhere(api):
    made = await api.ok("POST", "/v1/conversations", {"items": [{"role": "user", "content": "Order 48213."}]})
    assert (await api.settled(made["id"]))["text"] is None
    assert [each["content"] for each in await api.messages(made["id"])] == ["Order 48213."]
    assert (await api.ok("POST", "/v1/search", {"query": "48213", "session": made["id"]}))["data"]
