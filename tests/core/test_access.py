import asyncio
import json
import logging
import re

import pytest
from sqlalchemy import select

from service.api.auth import OPEN_PATHS
from service.cli.logs import Formatter
from service.storage.schema import api_keys
from tests.support.model import Answer, Failure
from tests.support.routes import SECRET, create_one_of_each, operations
from tests.support.service import Client, eventually


@pytest.mark.on("embedded")
async def test_every_route_but_the_probes_needs_a_key_and_admin_routes_the_admins(api):
    async with Client(api.url, "wrong") as stranger, await api.for_tenant("shop") as tenant:
        async for method, path, _ in operations(api):
            url = re.sub(r"{.*?}", "1", path)
            assert (await stranger.request(method, url)).status_code == (200 if path in OPEN_PATHS else 401), path
            if not path.startswith("/v1/") and path not in OPEN_PATHS:
                assert (await tenant.request(method, url)).status_code == 403, path
        del stranger.headers["authorization"]
        assert (await stranger.get("/v1/sessions")).json()["error"]["code"] == "invalid_api_key"
        assert (await tenant.get("/v1/sessions", headers={"x-longtalk-tenant": "default"})).status_code == 403


async def test_another_tenants_ids_are_not_found_on_any_route(api):
    async with await api.for_tenant("owner") as owner, await api.for_tenant("other") as other:
        ids = await create_one_of_each(owner)
        before = await owner.messages(ids["session_id"])
        walked = 0
        async for method, path, body in operations(api):
            if path.startswith("/v1/"):
                answer = await other.request(method, path.format(**ids), json=body)
                assert "zanzibar" not in answer.text, path
                if "_id}" in path:
                    assert answer.status_code == 404, f"{method} {path}"
                    walked += 1
        assert walked > 20

        chat = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}]}
        for path, body, headers in [
            ("/v1/search", {"query": "vault", "session": ids["session_id"]}, {}),
            ("/v1/chat/completions", chat, {"x-session-id": ids["session_id"]}),
            ("/v1/responses", {"input": "hi", "conversation": ids["conversation_id"]}, {}),
            ("/v1/responses", {"input": "hi", "previous_response_id": ids["response_id"]}, {}),
        ]:
            assert (await other.post(path, json=body, headers=headers)).status_code == 404, path
        assert (await other.ok("POST", "/v1/search", {"query": "vault", "user": "ada"}))["data"] == []
        assert await owner.messages(ids["session_id"]) == before


@pytest.mark.on("embedded")
async def test_every_documented_example_works(api):
    async for method, path, body in operations(api):
        if body is not None:
            ids = await create_one_of_each(api)
            example = json.loads(re.sub(r"sess_[\w…]+", ids["session_id"], json.dumps(body, ensure_ascii=False)))
            answer = await api.request(method, path.format(**ids), json=example)
            assert answer.is_success, f"{method} {path}: {answer.text}"


async def test_idempotency_keys_stay_inside_the_tenant(api):
    async with await api.for_tenant("shop") as shop:
        made = [await each.ok("POST", "/v1/sessions", {}, headers={"idempotency-key": "k"}) for each in (api, shop)]
    assert [session["tenant"] for session in made] == ["default", "shop"]


async def test_a_key_is_stored_hashed_and_stops_working_when_revoked(start):
    api, replica = await start(), await start()
    made = await api.ok("POST", "/admin/keys", {"tenant": "shop"})
    stored = await api.services.database.execute(select(api_keys))
    assert made["key"] not in str(stored) + str(await api.ok("GET", "/admin/keys"))
    async with Client(api.url, made["key"]) as here, Client(replica.url, made["key"]) as there:
        await here.session(), await there.session()
        await api.ok("DELETE", f"/admin/keys/{made['id']}")
        assert (await here.get("/v1/sessions")).status_code == 401

        async def refused():
            return (await there.get("/v1/sessions")).status_code == 401

        await eventually(refused)


@pytest.mark.on("postgres")
async def test_a_rate_limit_is_shared_by_replicas(start):
    api, replica = await start(), await start()
    async with await api.for_tenant("shop", requests_per_minute=4) as one, Client(replica.url, one.key) as two:
        # Twice, in case the minute turns during the first.
        for _ in range(2):
            answers = [await client.get("/v1/sessions") for client in (one, two) * 3]
            if answers[-1].status_code == 429:
                break
    assert answers[-1].status_code == 429
    assert 1 <= int(answers[-1].headers["retry-after"]) <= 60


async def test_counting_requests_is_not_taken_for_an_outage_of_redis(api, caplog):
    async with await api.for_tenant("shop", requests_per_minute=100) as shop:
        await shop.session()
    assert "Redis is not answering" not in caplog.text


async def test_a_quota_follows_recorded_usage_and_outlives_erasing(start):
    api, replica = await start(), await start(redis_prefix="emptied")
    async with await api.for_tenant("shop", tokens_per_day=100) as one, Client(replica.url, one.key) as two:
        session = await one.session()
        await one.turn(session, "word " * 100)
        await one.ok("DELETE", f"/v1/sessions/{session}")
        refused = await two.try_turn(await two.session(), "hi")
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "quota_exceeded")
    assert 1 <= int(refused.headers["retry-after"]) <= 86_400


@pytest.mark.on("embedded")
async def test_a_body_past_its_limits_is_refused_unread(start):
    api = await start(max_body_bytes=10_000)
    reader, writer = await asyncio.open_connection(api.base_url.host, api.base_url.port)
    head = f"POST /v1/sessions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {api.key}\r\nContent-Length: 999999\r\n\r\n"
    writer.write(head.encode())
    assert b"413" in await reader.readline()
    writer.close()

    async def of_no_stated_length():
        for _ in range(20):
            yield b" " * 1000

    assert (await api.post("/v1/sessions", content=of_no_stated_length())).status_code == 413
    for depth in (100, 4000):
        nested = await api.post("/v1/sessions", content=b'{"metadata":{"a":' + b"[" * depth + b"]" * depth + b"}}")
        assert nested.status_code == 400
        assert re.search("deeper than 64|depth", nested.json()["error"]["message"])


@pytest.mark.on("embedded")
async def test_open_streams_are_limited(start, model):
    api, gate = await start(max_streams=1), asyncio.Event()
    model.say(Answer("one two", hold_after=1, gate=gate))
    first = asyncio.create_task(api.stream_turn(await api.session(), "hi"))
    await eventually(lambda: model.requests)
    session = await api.session()
    assert (await api.try_turn(session, "hi", stream=True)).json()["error"]["code"] == "too_many_streams"
    gate.set()
    await first
    assert (await api.stream_turn(session, "hi"))[-1][0] == "done"


@pytest.mark.on("embedded")
async def test_longtalk_refuses_to_be_its_own_upstream(start):
    api = await start()
    looped = await start(openai_base_url=f"{api.url}/v1", openai_api_key=api.key)
    refused = await looped.try_turn(await looped.session(), "hi")
    assert "points at Longtalk itself" in refused.json()["error"]["message"]


@pytest.mark.on("embedded")
async def test_logs_and_errors_hold_no_text_and_no_key(api, model, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "service")
    caplog.handler.setFormatter(Formatter())
    session = await api.session(user="ada-lovelace")
    model.say(*(Failure(status, f"Cannot handle '{SECRET}' for provider-key") for status in (400, 401, 429, 500)))
    answers = [await api.try_turn(session, SECRET, {"x-request-id": "trace-7"}) for _ in range(4)]
    answers.append(await api.try_turn(session, [SECRET]))
    monkeypatch.setattr(api.services.composer, "compose", lambda *_: {}[SECRET])
    answers.append(await api.try_turn(session, SECRET))
    await api.ok("DELETE", "/v1/users/ada-lovelace")

    assert [answer.status_code for answer in answers] == [400, 502, 429, 502, 400, 500]
    assert not re.search("zanzibar|provider-key|lovelace", caplog.text + "".join(each.text for each in answers))
    assert "KeyError" in caplog.text
    logged = [line for line in map(json.loads, caplog.text.splitlines()) if line.get("request_id") == "trace-7"]
    assert (logged[0]["route"], logged[0]["session"]) == ("/v1/sessions/{session_id}/turns", session)
    assert answers[0].headers["x-request-id"] == "trace-7"
