import pytest
from sqlalchemy import select

from service.storage.schema import usage
from tests.cache import desk
from tests.cache.desk import SEMANTIC, ask, warm
from tests.support.model import Failure
from tests.support.service import eventually

QUESTION, REWORDED = "How do I reset my password?", "How can I reset my password, please?"
UNSEEN = "Kindly handle my voucher somehow"

embedded = pytest.mark.on("embedded")


@pytest.fixture(autouse=True)
def topics(model):
    model.embed = desk.embed


async def report(api, question, **options):
    return (await ask(api, question, "semantic", **options))["cache"]


async def calls(api, kind):
    return sum(row.calls for row in await api.services.database.execute(select(usage).where(usage.c.kind == kind)))


async def test_a_paraphrase_hits_on_another_replica_until_the_entry_goes(start, model):
    first, second = await start(**SEMANTIC), await start(**SEMANTIC)
    assert (await report(second, "Where is my parcel?"))["reason"] == "no_match"
    session = await first.session(cache={"mode": "semantic", "scope": "tenant"})
    await first.turn(session, QUESTION)
    hit = await report(second, REWORDED)
    assert (hit["hit"], hit["reason"], hit["mode"]) == (True, "paraphrase", "semantic")
    assert not (await report(second, REWORDED, system="Be brief."))["hit"]

    async def all_recorded():
        return await calls(first, "embedding") == len(model.embedding_requests) >= 4

    await eventually(all_recorded)

    await first.ok("DELETE", f"/v1/sessions/{session}")
    assert not (await report(second, REWORDED))["hit"]


@embedded
async def test_guards_and_the_threshold_give_their_reason(start):
    api = await start(**SEMANTIC)
    await report(api, "How do I turn alerts on?")
    assert (await report(api, "How do I turn alerts off?"))["reason"] == "different_opposite"
    assert (await report(api, "How can I turn alerts on?", threshold=0.999))["reason"] == "no_match"


async def test_agreeing_neighbours_make_a_hit_and_one_marked_wrong_stops_it(start, model):
    api = await start(**SEMANTIC, cache_margin=0.3)
    await warm(api, model)
    answer = await ask(api, UNSEEN, "semantic")
    assert answer["cache"]["reason"] == "neighbours_agree"
    assert desk.TOPICS["voucher"] in answer["message"]["content"]

    await api.ok("POST", f"/admin/cache/{answer['cache']['entry_id']}/wrong")
    assert (await report(api, UNSEEN))["reason"] == "marked_wrong"


@embedded
async def test_neighbours_whose_answers_differ_make_a_miss(start, model):
    api = await start(**SEMANTIC, cache_margin=0.3)
    await warm(api, model)
    for detail in desk.DETAILS:
        model.say("Expired coupons lapse forever.")
        await report(api, f"Fix my voucher {detail}", threshold=1)
    assert (await report(api, UNSEEN))["reason"] == "too_little_evidence"


@embedded
async def test_a_failing_embedder_costs_only_the_lookup_and_the_worker_embeds_later(start, model):
    api = await start(**SEMANTIC)
    failures = [Failure(400)]
    model.embed = lambda text: failures.pop() if failures else desk.embed(text)
    answer = await ask(api, QUESTION, "semantic")
    assert (answer["cache"]["reason"], answer["cache"]["stored"]) == ("embedder_failed", True)
    await api.settled(answer["session_id"])
    assert (await report(api, REWORDED))["hit"]


@embedded
async def test_the_verifier_has_the_last_word_but_never_overrules_a_guard(start, model):
    api = await start(**SEMANTIC, cache_verifier_model="gpt-4.1-nano")
    await report(api, QUESTION)
    model.say("Yes.", "yes", "No", "Fresh.", Failure(400), "Fresh.")
    assert (await report(api, REWORDED))["reason"] == "verified"
    assert (await report(api, "How do I renew my password?"))["reason"] == "verified"
    assert (await report(api, REWORDED))["reason"] == "verifier_refused"
    assert (await report(api, "How to reset my password"))["reason"] == "verifier_failed"
    assert (await report(api, "How do I reset my 2 passwords?"))["reason"] == "different_number"
    assert await calls(api, "verifier") == 3


async def test_hits_are_asked_again_and_errors_tighten_the_rule(start, model):
    api = await start(**SEMANTIC, cache_audit_share=1)
    for topic, again in zip(desk.TOPICS, ["Press the green button."] + ["Nobody can do so."] * 3, strict=False):
        model.say("Press the green button.", again)
        await report(api, f"How do I reset my {topic}?", system="Be kind.")
        hit = await ask(api, f"How can I reset my {topic}?", "semantic", system="Be kind.")
        assert hit["message"]["content"] == "Press the green button."
        await api.settled(hit["session_id"])
    assert [message["content"] for message in model.requests[-1]["messages"]] == [
        "Be kind.",
        "How can I reset my warranty?",
    ]
    assert await calls(api, "verifier") == 4
    audits = (await api.ok("GET", "/admin/cache?tenant=default"))["audits"]
    assert (audits["agreed"], audits["disagreed"], audits["error_rate"]) == (1, 3, 0.75)

    fresh = await start(**SEMANTIC)
    assert not (await report(fresh, "Please, how would I go about a reset of the parcel", system="Be kind."))["hit"]
    corrected = await ask(fresh, "How can I reset my warranty?", "semantic", system="Be kind.")
    assert corrected["message"]["content"] == "Nobody can do so."
