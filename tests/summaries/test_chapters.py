import asyncio
import json
from itertools import pairwise

import pytest
from sqlalchemy import select

from service.storage.schema import summary_chapters
from service.tokens.openai import openai_counter
from tests.summaries.chats import FACT, ROOMY, TIGHT, erase, fill_length, given, grown, keep_facts, ranges, work
from tests.support.model import MODEL, Answer, tool_call
from tests.support.service import eventually

embedded = pytest.mark.on("embedded")
CORRECTION = "The budget is 300 yuan for hotels."


async def stored_text(api):
    return str(await api.services.database.execute(select(summary_chapters.c.text)))


async def correct(api, session, text):
    return await api.ok("PUT", f"/admin/sessions/{session}/summary", {"text": text})


async def test_chapters_are_written_once_and_the_oldest_merge_within_the_share(api, model):
    model.summarise = fill_length
    session = await api.session(context=ROOMY)
    first = await grown(api, session, 2)
    assert (await grown(api, session, 1, start=2))["chapters"][:2] == first["chapters"]
    summary = await grown(api, session, 6, start=3)
    covered = ranges(summary)
    assert 3 <= len(covered) < 9 and summary["tokens"] <= 600
    assert (covered[0][0], covered[-1][1]) == (0, summary["through_seq"])
    assert all(earlier[1] == later[0] for earlier, later in pairwise(covered))
    assert covered[0][1] > covered[-1][1] - covered[-1][0]
    assert summary["text"] == "\n\n".join(each["text"] for each in summary["chapters"])
    read = "".join(map(given, model.summary_requests))
    assert all(read.count(f"Note fact{n}x.") == 1 for n in range(summary["through_seq"] // 2))
    assert len(await api.services.database.execute(select(summary_chapters))) < 2 * 9


@embedded
async def test_a_chapter_can_end_at_a_step_of_one_long_tool_loop(start, model):
    model.window = 1024
    api = await start(worker=False)
    session = await api.session(context=ROOMY)
    steps = [
        message
        for n in range(60)
        for message in (
            {"role": "assistant", "tool_calls": [tool_call("read", {"page": n}, f"call_{n}")]},
            {"role": "tool", "tool_call_id": f"call_{n}", "content": f"Page {n}. " + "Lorem ipsum. " * 10},
        )
    ]
    await api.append(session, "Read it all.", *steps, {"role": "assistant", "content": "Done."})
    await api.append(session, "Thanks.", "Welcome.")
    await work(api)
    assert len(model.summary_requests) > 2
    assert all(given(body).count("[calls read") == given(body).count("tool: Page") for body in model.summary_requests)


async def test_erasing_reads_only_the_range_that_held_the_message_again(api, model):
    model.summarise = fill_length
    session = await api.session(context=ROOMY)
    before = await grown(api, session, 9)
    first_batch = set(FACT.findall(given(model.summary_requests[0])))
    model.summary_requests.clear()
    await erase(api, session, 1)
    meanwhile = await api.summary(session)
    assert "fact0x" not in await stored_text(api)
    assert (meanwhile["through_seq"], meanwhile["chapters"][-1]) == (before["through_seq"], before["chapters"][-1])
    await work(api)
    after = await api.summary(session)
    [reading] = [body for body in model.summary_requests if "<new_dialogue>" in given(body)]
    assert set(FACT.findall(given(reading))) == first_batch - {"fact0x"}
    assert (ranges(after)[0][0], after["tokens"] <= 600, "fact1x" in after["text"]) == (0, True, True)
    left = await api.messages(session)
    assert after["covered_tokens"] == sum(each["tokens"] for each in left if each["seq"] <= after["through_seq"])


@pytest.mark.parametrize("context", [ROOMY, TIGHT], ids=["chapters", "one chapter"])
async def test_a_correction_survives_later_folds_forks_and_the_erasing_of_other_messages(api, context):
    session = await api.session(context=context)
    await grown(api, session, 2)
    await correct(api, session, CORRECTION)
    await grown(api, session, 2, start=2)
    fork = (await api.ok("POST", f"/v1/sessions/{session}/fork", {}))["id"]
    for seq in (3, 301):
        await erase(api, session, seq)
        await work(api)
    for each in (session, fork):
        summary = await api.summary(each)
        assert summary["text"].startswith(CORRECTION) and "fact0x" not in summary["text"]
        assert summary["through_seq"] > 400


@embedded
async def test_a_correction_that_had_to_be_merged_comes_back_when_the_merged_text_goes(api):
    session = await api.session(context=TIGHT)
    await grown(api, session, 1)
    await correct(api, session, long := " ".join([CORRECTION] * 12))
    assert CORRECTION not in (await grown(api, session, 2, start=1))["text"]
    fork = (await api.ok("POST", f"/v1/sessions/{session}/fork", {}))["id"]
    await erase(api, session, 3)
    assert [(await api.summary(each))["text"] for each in (session, fork)] == [long, long]


async def test_a_correction_loses_only_the_sentences_that_quote_an_erased_message(api):
    session = await api.session(context=ROOMY)
    await grown(api, session, 1)
    await correct(api, session, f"The password is fact7x. {CORRECTION}")
    await grown(api, session, 1, start=1)
    await erase(api, session, 15)
    await work(api)
    assert (await api.summary(session))["text"].startswith(CORRECTION)
    assert "fact7x" not in await stored_text(api)


@embedded
async def test_a_correction_loses_a_sentence_that_inflects_an_erased_word(api):
    session = await api.session(context=ROOMY)
    await api.append(session, "I am allergic to peanuts.", "Noted.")
    await correct(api, session, f"Has a peanut allergy. {CORRECTION}")
    await erase(api, session, 1)
    assert (await api.summary(session))["text"] == CORRECTION


@pytest.mark.parametrize("context", [ROOMY, TIGHT], ids=["chapters", "one chapter"])
async def test_an_edited_chapter_loses_the_models_retelling_of_an_erased_message(api, model, context):
    def retell(body):
        retold = "用户对花生过敏。" if "peanuts" in given(body) or "花生" in given(body) else ""
        return f"{retold}{keep_facts(body)} {CORRECTION if CORRECTION in given(body) else ''}"

    model.summarise = retell
    session = await api.session(context=context)
    await api.append(session, "I am allergic to peanuts.", "Noted.")
    await correct(api, session, f"{(await grown(api, session, 1))['text']} {CORRECTION}")
    before = await grown(api, session, 1, start=1)
    fork = (await api.ok("POST", f"/v1/sessions/{session}/fork", {}))["id"]
    await erase(api, session, 1)
    assert "花生" in before["text"] and "花生" not in await stored_text(api)
    await work(api)
    for each in (session, fork):
        summary = await api.summary(each)
        assert summary["text"].startswith(CORRECTION) and "fact0x" in summary["text"]
        covered = [message for message in await api.messages(each) if message["seq"] <= summary["through_seq"]]
        assert summary["covered_tokens"] == sum(message["tokens"] for message in covered)
        assert summary["through_seq"] >= before["through_seq"]


@embedded
async def test_editing_one_chapter_leaves_the_others_the_models(api):
    session = await api.session(context=ROOMY)
    before = await grown(api, session, 3)
    after = await correct(api, session, before["text"].replace(before["chapters"][1]["text"], CORRECTION))
    assert ranges(after) == ranges(before)
    assert [each["by_hand"] for each in after["chapters"]] == [False, True, False]


@embedded
async def test_a_correction_outlives_a_rebuild_that_began_before_it_but_not_a_later_one(api, model):
    session, gate = await api.session(context=ROOMY), asyncio.Event()
    await grown(api, session, 1)
    model.say_summary(Answer("Hotels and trains, rebuilt.", gate=gate))
    await api.ok("POST", f"/admin/sessions/{session}/summary/rebuild")
    working = asyncio.create_task(work(api))
    await eventually(lambda: len(model.summary_requests) == 2)
    corrected = await correct(api, session, CORRECTION)
    gate.set()
    await working
    assert await api.summary(session) == corrected | {"pending": False}
    await api.ok("POST", f"/admin/sessions/{session}/summary/rebuild")
    await work(api)
    assert "fact0x" in (await api.summary(session))["text"]


@embedded
async def test_chapters_go_through_an_export(api):
    session = await api.session(context=ROOMY)
    before = await grown(api, session, 3)
    before = await correct(api, session, before["text"].replace(before["chapters"][1]["text"], CORRECTION))
    exported = (await api.get("/v1/export")).text
    edited = json.loads(exported.partition("\n")[0])
    edited["session"]["summary"]["text"] = "Edited."
    imported = await api.post("/v1/import", content=f"{exported}{json.dumps(edited)}\n")
    same, changed = [await api.summary(each) for each in imported.json()["sessions"]]
    assert (same["chapters"], same["covered_tokens"]) == (before["chapters"], before["covered_tokens"])
    assert (changed["text"], ranges(changed)) == ("Edited.", [(0, before["through_seq"])])


@embedded
async def test_the_users_words_are_read_again_after_long_answers(api, model):
    session = await api.session(context=ROOMY)
    await api.append(session, *(line for n in range(20) for line in (f"I own fact{n}x.", "Some advice. " * 60)))
    await work(api)
    repeated = given(model.summary_requests[0]).partition("<user_said>")[2]
    assert ("I own fact0x.\nI own fact1x." in repeated, "Some advice" in repeated) == (True, False)


@embedded
async def test_calls_stay_in_the_window_while_an_estimated_count_is_corrected(start, model):
    def count_double(body):
        reported.append(2 * openai_counter(MODEL).prompt(body["messages"], {}))
        return Answer(f"Words and horses, {len(reported)}.", usage={"prompt_tokens": reported[-1]})

    model.summarise, reported = count_double, []
    api = await start(worker=False, summary_model="unknown-model")
    session = await api.session(context=TIGHT)
    long = [line for n in range(3) for line in ("horse " * 3000, f"Okay {n}.")]
    await api.append(session, "word " * 500, "Okay.", *long, *["Hello.", "Okay."] * 5)
    await work(api)
    assert (max(reported) < model.window, (await api.summary(session))["pending"]) == (True, False)
    assert "".join(given(body).partition("<new_dialogue>")[2] for body in model.summary_requests).count("horse") == 9000
