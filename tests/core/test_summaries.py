import asyncio
from dataclasses import replace

import pytest

from service.storage.writes import Stale
from tests.support.model import Answer, Failure
from tests.support.service import eventually

SMALL = {"strategy": "summary", "max_prompt_tokens": 700}


def chatter(count, start=0):
    return [f"第{place}条：我想订一家评分四分以上的酒店，最好离地铁站近一点。" for place in range(start, start + count)]


def read_by(model):
    return "\n".join(body["messages"][-1]["content"] for body in model.summary_requests)


async def summarised(api, count=40):
    session = await api.session(context=SMALL)
    await api.append(session, *chatter(count))
    return session, await api.settled(session)


@pytest.mark.parametrize("strategy", ["summary", "memory"])
async def test_a_long_conversation_stays_in_budget_and_is_all_read(api, model, strategy):
    session = await api.session(context=SMALL | {"strategy": strategy})
    model.summarise = lambda body: "摘要。" * (body["max_tokens"] // 3)
    model.respond = lambda body: f"好的，这是第{len(model.requests)}个回答，为您推荐北京饭店。"
    for line in chatter(60):
        answer = await api.turn(session, line)
        assert answer["usage"]["prompt_tokens"] <= 700
        assert strategy == "memory" or not answer["context"]["left_out"]
        summary = await api.settled(session)
    covered = (await api.messages(session))[: summary["through_seq"]]
    assert len(covered) > 90
    assert all(read_by(model).count(message["content"]) == 1 for message in covered)
    assert len(model.summary_requests) == summary["version"] <= 20
    assert summary["text"] in model.requests[-1]["messages"][0]["content"] or strategy == "memory"


async def test_each_summary_builds_on_the_last_and_every_version_is_kept(api, model):
    model.say_summary("First.", "Second.")
    session, first = await summarised(api)
    await api.append(session, *chatter(40, 40))
    second = await api.settled(session)
    assert "First." in model.summary_requests[1]["messages"][-1]["content"]
    versions = (await api.ok("GET", f"/admin/sessions/{session}/summaries"))["data"]
    assert [(each["text"], each["through_seq"]) for each in versions] == [
        ("First.", first["through_seq"]),
        ("Second.", second["through_seq"]),
    ]
    assert (await api.ok("GET", "/admin/summaries"))["data"] == [second]


@pytest.mark.on("embedded")
@pytest.mark.parametrize(
    "failure", [Failure(429), Answer(" "), Answer(None), Answer("Half a sum", finish_reason="length")], ids=str
)
async def test_a_failed_summary_changes_nothing_and_is_retried(api, model, failure):
    session, before = await summarised(api)
    gate = asyncio.Event()
    model.say_summary(failure, Answer("Recovered.", gate=gate))
    await api.append(session, *chatter(40, 40))
    await eventually(lambda: len(model.summary_requests) == 3)
    [job] = (await api.ok("GET", "/admin/jobs", params={"failed": True}))["data"]
    assert (job["session_id"], job["kind"], job["failures"], bool(job["error"])) == (session, "summary", 1, True)
    assert await api.summary(session) == before | {"pending": True}
    gate.set()
    assert (await api.settled(session))["text"] == "Recovered."


async def test_turns_do_not_wait_for_a_summary_and_stay_after_its_watermark(api, model):
    session, gate = await api.session(context=SMALL), asyncio.Event()
    model.say_summary(Answer("Slow.", gate=gate))
    await api.append(session, *chatter(40))
    await eventually(lambda: model.summary_requests)
    assert (await api.turn(session, "meanwhile"))["context"]["left_out"]
    gate.set()
    assert (await api.settled(session))["through_seq"] < 40
    assert "meanwhile" in str((await api.context(session, "next"))["messages"])


async def test_a_late_summary_cannot_replace_a_newer(api):
    session_id, _ = await summarised(api)
    early = await api.services.sessions.get(None, session_id)
    late = replace(await api.services.summaries.current(early), text="Late.")
    await api.append(session_id, *chatter(40, 40))
    newer = await api.settled(session_id)
    with pytest.raises(Stale):
        await api.services.summaries.save(early, late, "rolling", [])
    assert await api.summary(session_id) == newer


@pytest.mark.on("embedded")
async def test_a_backlog_and_a_huge_message_are_folded_in_chunks(start, model):
    model.window = 1024
    api = await start()
    session = await api.session(context={"strategy": "summary"})
    words = [f"w{place}x" for place in range(1500)]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 1000}}
    await api.append(session, " ".join(words), "ok", {"role": "user", "content": [image]}, "ok", *chatter(100))
    summary = await api.settled(session)
    assert (summary["through_seq"] > 90, model.refusals) == (True, [])
    assert all(line in read_by(model) for line in chatter(summary["through_seq"] - 4))
    assert sum(word in read_by(model) for word in words) > 1480
    assert "QUJD" not in read_by(model)


@pytest.mark.on("embedded")
async def test_history_that_stays_above_the_trigger_is_not_summarised_every_turn(api, model):
    session = await api.session(context=SMALL)
    for _ in range(12):
        await api.turn(session, "long " * 500)
        await api.settled(session)
    assert 1 <= len(model.summary_requests) <= 4


@pytest.mark.on("embedded")
async def test_history_that_outgrows_its_share_is_folded_sooner_but_not_on_every_turn(api, model):
    session = await api.session(context={"max_history_tokens": 300})
    model.summarise = lambda body: "gist " * 100
    await api.append(session, *chatter(40))
    versions = [(await api.settled(session))["version"]]
    for turn in range(6):
        await api.append(session, f"w{turn} " * 22, "ok " * 40)
        summary = await api.settled(session)
        versions.append(summary["version"])
        prompt = await api.context(session, "thanks")
        assert (prompt["context"]["left_out"], summary["text"] in str(prompt["messages"][:2])) == ([], True)
    assert versions == [1, 1, 2, 2, 3, 3, 4]


@pytest.mark.on("embedded")
async def test_the_embedded_queue_holds_no_summary(api):
    session, summary = await summarised(api)
    assert await api.summary(session) == summary
    assert not await api.services.redis.try_call(lambda redis: redis.get(api.services.redis.key(session, "summary")))


@pytest.mark.on("postgres")
async def test_a_summary_lives_in_redis_and_outlives_it(api):
    session, summary = await summarised(api)
    redis_client = api.services.redis
    key = redis_client.key(session, "summary")
    assert summary["text"].encode() in await redis_client.try_call(lambda redis: redis.get(key))
    await redis_client.try_call(lambda redis: redis.delete(key))
    assert await api.summary(session) == summary
    assert await redis_client.try_call(lambda redis: redis.get(key))


async def test_work_owed_is_found_without_its_hint(start):
    api = await start(worker=False, redis_prefix="unheard")
    session = await api.session(context=SMALL)
    await api.append(session, *chatter(40))
    assert (await api.ok("GET", "/admin/jobs"))["data"][0]["state"] == "queued"
    await start()
    assert (await api.settled(session))["version"] == 1


async def test_a_correction_is_used_and_built_on(api, model):
    session, before = await summarised(api)
    path = f"/admin/sessions/{session}/summary"
    corrected = await api.ok("PUT", path, {"text": "The budget is 300 yuan.", "version": before["version"]})
    assert (corrected["version"], corrected["through_seq"]) == (2, before["through_seq"])
    assert (await api.put(path, json={"text": "Late.", "version": 1})).status_code == 409
    assert "300 yuan" in str((await api.context(session, "next"))["messages"])
    await api.append(session, *chatter(40, 40))
    await api.settled(session)
    assert "300 yuan" in model.summary_requests[-1]["messages"][-1]["content"]


async def test_a_rebuild_reads_everything_again_and_never_rewinds(start, model):
    api = await start(worker=False)
    session = await api.session(context=SMALL)
    await api.append(session, *chatter(40))
    await api.services.worker.drain()
    before = await api.summary(session)
    model.summary_requests.clear()
    model.say_summary("Anew.")
    assert await api.ok("POST", f"/admin/sessions/{session}/summary/rebuild") == before | {"pending": True}
    await api.services.worker.drain()
    after = await api.summary(session)
    assert (after["text"], after["through_seq"], after["version"]) == ("Anew.", before["through_seq"], 2)
    assert (chatter(1)[0] in read_by(model), before["text"] in read_by(model)) == (True, False)


@pytest.mark.on("embedded")
async def test_prompt_length_and_model_are_settings(start, model):
    prompt = "You keep the running summary, in verse, in {length}."
    api = await start(summary_model="gpt-4o", summary_max_tokens=30, summary_prompt=prompt)
    model.say_summary("verse " * 100)
    _, summary = await summarised(api)
    [asked] = model.summary_requests
    assert (asked["model"], "in verse, in 30 tokens" in asked["messages"][0]["content"]) == ("gpt-4o", True)
    assert summary["tokens"] <= 30
