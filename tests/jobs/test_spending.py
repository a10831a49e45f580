"""Background calls stay within their key's quota, paid retries end, and no tenant starves another."""

import asyncio

import pytest
from sqlalchemy import select, update

from service.conversation.errors import UpstreamFailed
from service.jobs.fairness import Slots
from service.jobs.store import REVIVAL_SECONDS
from service.storage.schema import jobs, usage
from tests.faults.scenes import LONG_TALK, SMALL, session_owing_a_summary
from tests.support.model import Answer, Failure
from tests.support.service import eventually

embedded = pytest.mark.on("embedded")


async def listed(api, kind="summary"):
    return [job for job in (await api.ok("GET", "/admin/jobs"))["data"] if job["kind"] == kind]


async def attempt(api, times=1):
    """Run the jobs that have not given up, without waiting for their backoff."""
    for _ in range(times):
        await api.services.database.execute(update(jobs).where(jobs.c.gave_up_at.is_(None)).values(due_at=0))
        await api.services.worker.drain()


async def spent(api):
    return {(row.kind, row.key_id) for row in await api.services.database.execute(select(usage))}


async def test_a_key_past_its_quota_causes_no_call_until_another_key_pays(start, model):
    api = await start(worker=False, embedder="openai:small")
    async with await api.for_tenant("shop", tokens_per_day=1) as poor, await api.for_tenant("shop") as rich:
        await poor.turn(await poor.session(), "This uses the quota up.")
        session = await session_owing_a_summary(poor)
        await api.services.worker.drain()
        await poor.ok("DELETE", f"/v1/sessions/{session}/messages/{(await poor.messages(session))[0]['id']}")
        await attempt(api)
        assert (model.summary_requests, model.embedding_requests) == ([], [])
        [job] = await listed(api)
        assert (job["state"], job["failures"], "tokens for today" in job["error"]) == ("postponed", 0, True)

        await rich.append(session, "One more.")
        await api.services.worker.drain()
        assert (await api.summary(session))["version"]
        poor_id, rich_id = (key["id"] for key in (await api.ok("GET", "/admin/keys?order=asc"))["data"])
        assert await spent(api) == {("chat", poor_id), ("summary", rich_id), ("embedding", rich_id)}


@embedded
async def test_jobs_that_start_together_do_not_all_spend_the_last_of_a_quota(start, model):
    api, gate = await start(worker=False), asyncio.Event()
    async with await api.for_tenant("shop", tokens_per_day=100) as shop:
        await shop.session()
        for _ in range(4):
            await session_owing_a_summary(shop)
    model.summarise = lambda _: Answer("Parcels and their long way.", gate=gate)
    await start()

    async def three_postponed():
        return [job["state"] for job in await listed(api)].count("postponed") == 3

    await eventually(three_postponed)
    await eventually(lambda: model.summary_requests)
    assert len(model.summary_requests) == 1


async def failing_job(start, model, failure, **settings):
    """A job whose handler makes one model call, and finds the reply useless."""
    api = await start(worker=False, **settings)
    services = api.services

    async def handler(session, _):
        prompt = [{"role": "user", "content": "Do some work."}]
        await services.calls.complete(session, "summary", await services.models.get(session.model), prompt)
        raise UpstreamFailed("The reply was useless.")

    services.worker._handlers["summary"] = handler
    model.respond = lambda _: failure
    return api, await session_owing_a_summary(api)


@pytest.mark.parametrize(
    ("failure", "reason"), [("Nonsense.", "useless"), (Failure(400, "The content filter objects."), "filter objects")]
)
async def test_paid_or_refused_attempts_end_and_can_be_started_again(start, model, failure, reason):
    api, session = await failing_job(start, model, failure, job_max_attempts=3)
    await attempt(api, 4)
    await api.append(session, "More does not start it again.")
    await attempt(api)
    [job] = await listed(api)
    assert (job["state"], job["due_at"], reason in job["error"], len(model.requests)) == ("gave_up", None, True, 3)
    assert not (await api.summary(session))["pending"]
    assert 'longtalk_jobs_gave_up{kind="summary"} 1' in (await api.get("/metrics")).text

    await api.services.database.execute(update(jobs).values(gave_up_at=jobs.c.gave_up_at - REVIVAL_SECONDS))
    await api.append(session, "But an hour later it buys one more attempt.")
    await attempt(api, 2)
    assert len(model.requests) == 4

    assert await api.ok("POST", f"/admin/jobs/{job['id']}/retry") == {"retried": 1}
    assert (await api.post(f"/admin/jobs/{job['id']}/retry")).status_code == 404
    await attempt(api, 4)
    assert len(model.requests) == 7
    assert await api.ok("POST", "/admin/jobs/retry?tenant=other") == {"retried": 0}
    assert await api.ok("POST", "/admin/jobs/retry") == {"retried": 1}


@embedded
async def test_an_outage_is_waited_out(start, model):
    api, _ = await failing_job(start, model, Failure(503), job_max_attempts=2)
    await attempt(api, 4)
    assert [(job["state"], job["failures"]) for job in await listed(api)] == [("failed", 4)]


@embedded
async def test_a_job_that_kills_its_workers_gives_up(start, model):
    api = await start(worker=False, job_max_attempts=2)
    await session_owing_a_summary(api)
    for _ in range(2):
        assert await api.services.jobs.claim("default", seconds=0)
    await attempt(api)
    assert ([job["state"] for job in await listed(api)], model.summary_requests) == (["gave_up"], [])


async def test_an_erase_leaves_no_error_that_could_quote_it(start, model):
    api, session = await failing_job(start, model, Failure(400, "Not allowed: zanzibar"), job_max_attempts=1)
    first, second, *_ = (f"/v1/sessions/{session}/messages/{each['id']}" for each in await api.messages(session))
    await attempt(api)
    assert "zanzibar" in str(await listed(api))
    await api.ok("DELETE", first)
    assert [(job["state"], job["error"]) for job in await listed(api)] == [("queued", None)]

    async def refuse_after_an_erase(_):
        await api.ok("DELETE", second)
        return Failure(400, "Not allowed: zanzibar")

    model.say(refuse_after_an_erase)
    model.respond = lambda _: Failure(400, "Not allowed.")
    await attempt(api)
    assert "zanzibar" not in str(await listed(api))


async def test_slow_summaries_of_one_tenant_do_not_hold_up_another(start, model):
    api = await start(worker_concurrency=4)
    model.summarise = lambda body: Answer("Parcels.", gate=asyncio.Event() if "slowcoach" in str(body) else None)
    async with await api.for_tenant("bulk") as bulk:
        for _ in range(6):
            await bulk.append(await bulk.session(context=SMALL), "slowcoach", *LONG_TALK[1:])
    await eventually(lambda: len(model.summary_requests) == 3)
    assert (await api.settled(await session_owing_a_summary(api)))["version"] == 1


def test_with_one_slot_tenants_take_turns():
    slots, served = Slots(1), []
    for _ in range(6):
        served.append(tenant := slots.next_tenant(["a", "b", "c"]))
        slots.take(tenant)
        assert slots.next_tenant(["a", "b", "c"]) is None
        slots.give_back(tenant)
    assert served == ["a", "b", "c"] * 2


@embedded
async def test_an_embedding_that_nobody_waits_for_is_recorded(start, model):
    api = await start(worker=False, embedder="openai:small")
    model.embed = lambda _: asyncio.sleep(60)
    services = api.services
    session = await services.sessions.get(None, await api.session())
    with pytest.raises(TimeoutError):
        await services.calls.embed(session, services.embedder, ["Where is my parcel?"], seconds=0.05)
    [row] = await services.database.execute(select(usage))
    assert (row.kind, row.estimated_calls, row.input_tokens > 0) == ("embedding", 1, True)


@embedded
async def test_the_embedding_calls_before_one_that_fails_are_recorded(start, model, monkeypatch):
    api = await start(worker=False, embedder="openai:small")
    services, embed = api.services, model.embed
    monkeypatch.setattr(services.models, "embedding_batch", lambda _: 2)
    model.embed = lambda text: Failure(500) if text == "fifth" else embed(text)
    session = await services.sessions.get(None, await api.session())
    with pytest.raises(UpstreamFailed):
        await services.calls.embed(session, services.embedder, ["first", "second", "third", "fourth", "fifth"])
    assert [row.calls for row in await services.database.execute(select(usage))] == [2]
