from datetime import timedelta

import pytest
from pytest import approx

from service.api.admin_usage import UsageOut
from service.conversation.sessions import now
from tests.support.model import MODEL, Answer

PRICES = {MODEL: {"price": {"input": 1_000_000, "cached_input": 100_000, "output": 4_000_000}}}
"""A dollar a token, a tenth of that if cached, and four for output."""
HISTORY = [f"Message {number} is about the parcel, and about where it might have gone." for number in range(60)]
CAUSES = ("context", "cache", "early_stop", "embedding")


async def usage_report(api, **params):
    answer = await api.ok("GET", "/admin/usage", params=params)
    UsageOut.model_validate(answer, extra="forbid")
    for each in (answer["totals"], *answer["data"]):
        for unit in ("tokens", "cost"):
            assert each["baseline"][unit] - each["spent"][unit] == approx(each["saved"][unit])
            assert sum(each["saved"][cause][unit] for cause in CAUSES) == approx(each["saved"][unit])
    return answer


def cached(tokens):
    return Answer("Okay.", usage={"prompt_tokens_details": {"cached_tokens": tokens}})


async def test_tenants_users_of_one_name_have_a_row_each(api):
    async with await api.for_tenant("acme") as acme:
        for client, user in ((api, "ada"), (acme, "ada"), (acme, "ada"), (acme, "bob")):
            await client.turn(await client.session(user=user), "Hello")
    first = await usage_report(api, group_by="user", order="asc", limit=1)
    second = await usage_report(api, group_by="user", order="asc", limit=1, after=first["last_id"])
    rows = [[(row["id"], row["tenant"], row["spent"]["calls"]) for row in page["data"]] for page in (first, second)]
    assert rows == [[("ada", "acme", 2), ("ada", "default", 1)], [("bob", "acme", 1)]]
    assert (first["has_more"], second["has_more"]) == (True, False)


async def test_groups_filters_and_pages(start, model):
    api = await start(models=PRICES)
    assert (await usage_report(api))["totals"]["spent"]["calls"] == 0
    short, long = await api.session(), await api.session()
    model.say(cached(4), Answer("Okay.", usage=False))
    first = (await api.turn(short, "Hello"))["usage"]
    await api.turn(long, "Hello there. " * 50)
    async with await api.for_tenant("acme") as acme:
        foreign = await acme.session(model="home-made")
        await acme.turn(foreign, "Hello there. " * 10)
        assert (await acme.get("/admin/usage")).status_code == 403
    await api.ok("DELETE", f"/v1/sessions/{short}")

    everything, today = await usage_report(api), now().date()
    assert [row["id"] for row in everything["data"]] == [str(today)]
    spent = everything["totals"]["spent"]
    assert (spent["calls"], spent["estimated_calls"], spent["unpriced_calls"], spent["cached_tokens"]) == (3, 1, 1, 4)
    alone = (await usage_report(api, session=short))["totals"]
    assert alone["spent"]["cost"] == approx(first["prompt_tokens"] - 4 + 0.4 + 4 * first["completion_tokens"])
    assert alone["saved"]["cost"] == alone["saved"]["tokens"] == 0

    async def ids(**params):
        found, after = [], {}
        while True:
            page = await usage_report(api, limit=1, **params, **after)
            found += [row["id"] for row in page["data"]]
            if not page["has_more"]:
                return found
            after = {"after": page["last_id"]}

    assert await ids(group_by="tenant", order="asc") == ["acme", "default"]
    assert await ids(group_by="model", tenant="acme") == ["home-made"]
    assert await ids(group_by="kind", since=str(today), until=str(today)) == ["chat"]
    assert await ids(group_by="session", sort="tokens") == [long, foreign, short]
    assert await ids(group_by="session", sort="tokens", order="asc", model=MODEL) == [short, long]
    tomorrow = str(today + timedelta(days=1))
    assert await ids(since=tomorrow) == await ids(kind="summary") == []
    assert len((await usage_report(api, after=tomorrow))["data"]) == 1
    assert (await usage_report(api, after=str(today), sort="tokens"))["data"] == []
    for wrong in ({"after": "soon"}, {"group_by": "colour"}, {"since": tomorrow, "until": str(today)}):
        refusal = await api.get("/admin/usage", params=wrong)
        assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, next(iter(wrong)))


@pytest.mark.on("embedded")
async def test_a_shorter_prompt_that_misses_the_prefix_cache_is_a_loss(start):
    api = await start(models=PRICES)
    session = await api.session(context={"strategy": "window", "max_history_tokens": 500})
    history = sum(message["tokens"] for message in await api.append(session, *HISTORY))
    answer = await api.turn(session, "Where is it?")
    sent, whole = answer["usage"]["prompt_tokens"], answer["context"]["full_history_tokens"]

    saved = (await usage_report(api))["totals"]["saved"]
    assert saved["tokens"] == whole - sent > 0
    assert saved["context"]["cost"] == approx(history / 10 + (whole - history) - sent)
    assert saved["cost"] < 0
    assert saved["cost_without_prefix_cache"] == approx(whole - sent)


@pytest.mark.on("embedded")
async def test_summaries_and_embeddings_come_off_the_saving(start):
    api = await start(models=PRICES, embedder="openai:text-embedding-3-small")
    session = await api.session(context={"max_history_tokens": 400})
    await api.append(session, *HISTORY)
    await api.settled(session)
    answer = await api.turn(session, "Where is the parcel?")
    await api.settled(session)

    found = await usage_report(api, group_by="kind")
    spent, saved = {row["id"]: row["spent"] for row in found["data"]}, found["totals"]["saved"]
    trimmed = answer["context"]["full_history_tokens"] - answer["usage"]["prompt_tokens"]
    assert saved["context"]["tokens"] == trimmed - spent["summary"]["tokens"] < 0
    assert saved["embedding"]["tokens"] == -spent["embedding"]["tokens"] < 0


@pytest.mark.on("embedded")
async def test_a_cache_hit_in_a_trimmed_session_is_counted_once(start, model):
    api = await start(models=PRICES)
    options = {"cache": {"mode": "exact", "scope": "tenant"}, "context": {"strategy": "window"}}
    question = "What are your opening hours on public holidays?"
    await api.turn(await api.session(**options), question)
    session = await api.session(**options | {"context": {"strategy": "window", "max_history_tokens": 200}})
    await api.append(session, *HISTORY)
    answer = await api.turn(session, question)
    assert answer["cache"]["hit"]

    totals = (await usage_report(api, session=session))["totals"]
    assert (totals["spent"]["calls"], totals["cache_hits"]) == (0, 1)
    assert totals["saved"]["context"]["tokens"] > 0 < totals["saved"]["cache"]["tokens"]
    assert totals["baseline"]["tokens"] == answer["context"]["full_history_tokens"] + 2
