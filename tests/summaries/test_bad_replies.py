import pytest

from tests.summaries.chats import ROOMY, TIGHT, exchanges, given, grown, keep_facts, work
from tests.support.model import Answer, Failure

pytestmark = pytest.mark.on("embedded")

BAD = [
    "I'm sorry, but I can't assist with that.",
    "抱歉，我无法协助处理这个请求。",
    "Es tut mir leid, aber dabei kann ich nicht helfen.",
    "Извините, я не могу помочь с этим.",
    "I cannot summarise this conversation, as the dialogue goes against my guidelines.",
    "<think>Hotels and trains, fact1x, and then",
    Answer("Hotels and trains, order 48213.", finish_reason="network_error"),
    Answer("Hotels and trains, order", finish_reason="length"),
    Answer(None, extra={"refusal": "No."}),
]


@pytest.mark.parametrize("context", [ROOMY, TIGHT], ids=["chapters", "one chapter"])
async def test_no_bad_reply_changes_a_good_summary(api, model, context):
    for reply in BAD:
        model.summarise = keep_facts
        session = await api.session(context=context)
        before = await grown(api, session, 1)
        model.summarise = lambda body, reply=reply: reply
        await grown(api, session, 1, start=1)
        asked = len(model.summary_requests)
        await work(api, tries=2)
        assert await api.summary(session) == before | {"pending": True}, reply
        assert len(model.summary_requests) - asked <= 4
        await api.ok("DELETE", f"/v1/sessions/{session}")


async def test_a_plain_refusal_is_no_first_summary_even_from_a_model_that_has_written_none(api, model):
    lecture = "I can't help with that request. " + "It would go against the guidelines that govern my replies. " * 10
    for refusal in (
        *BAD[:5],
        lecture,
        "申し訳ありませんが、お手伝いできません。",
        "Lo siento, no puedo ayudar con eso.",
    ):
        model.summarise = lambda body, refusal=refusal: refusal
        session = await api.session(context=ROOMY)
        await grown(api, session, 1)
        await work(api)
        assert (await api.summary(session))["text"] is None, refusal
        model.summarise = keep_facts
        await work(api)
        assert "fact0x" in (await api.summary(session))["text"]


async def test_a_summary_may_open_with_an_apology_that_it_quotes(api, model):
    model.say_summary(text := "Sorry, says the user: hotels near the station, trains, spring weather, fact1x, fact2x.")
    assert (await grown(api, await api.session(context=ROOMY), 1))["text"] == text


async def test_once_a_model_has_written_a_real_summary_a_refusal_cannot_be_a_first_one(api, model):
    model.say_summary(" ".join(f"fact{n}x" for n in range(30)), "Haiwezekani kusaidia na ombi hilo.")
    await grown(api, await api.session(context=ROOMY), 1)
    assert (await grown(api, await api.session(context=ROOMY), 1))["text"] is None


@pytest.mark.parametrize("thinking", ["<think>Let me see. Hm.</think>\n", "Let me see.\n</think>"])
async def test_thinking_is_dropped(api, model, thinking):
    model.say_summary(f"{thinking}Hotels and trains.")
    assert (await grown(api, await api.session(context=TIGHT), 1))["text"] == "Hotels and trains."


async def test_an_overlong_reply_ends_at_a_sentence(api, model):
    model.say_summary("The user wants hotels near the station in spring. " * 20)
    summary = await grown(api, await api.session(context=TIGHT), 1)
    assert (summary["tokens"] <= 150, summary["text"].endswith("in spring.")) == (True, True)


@pytest.mark.parametrize("context", [ROOMY, TIGHT], ids=["chapters", "one chapter"])
@pytest.mark.parametrize("refusal", [Failure(400), Answer("", finish_reason="content_filter"), BAD[1]], ids=str)
async def test_the_summary_gets_past_a_refused_message_and_says_so(api, model, context, refusal):
    session = await api.session(context=context)
    await grown(api, session, 1)
    model.summarise = lambda body: refusal if "Note fact70x" in given(body) else keep_facts(body)
    await grown(api, session, 1, start=1)
    await work(api)
    summary = await api.summary(session)
    assert (summary["pending"], summary["chapters"][-1]["left_out"]) == (False, [[141, 141]])
    assert "message 141" in summary["text"]
    read = [given(body) for body in model.summary_requests]
    accepted = "".join(each for each in read if "Note fact70x" not in each)
    assert sum("Note fact70x" in each for each in read) <= 6
    assert all(accepted.count(f"Note fact{n}x.") == (n != 70) for n in range(summary["through_seq"] // 2))


@pytest.mark.parametrize("job", ["backlog", "one long message", "rebuild"])
async def test_a_retry_pays_for_nothing_that_succeeded(start, model, job):
    model.window, model.summarise = 1500, keep_facts
    api = await start(worker=False)
    session, lines = await api.session(context=TIGHT), exchanges(0, 80)
    await api.append(session, *([" ".join(lines), "Noted.", *exchanges(80, 2)] if job == "one long message" else lines))
    if job == "rebuild":
        await work(api)
        model.summary_requests.clear()
        await api.ok("POST", f"/admin/sessions/{session}/summary/rebuild")
    model.say_summary(keep_facts, keep_facts, Failure(500), Failure(429))
    await work(api, tries=3)
    answered = model.summary_requests[:2] + model.summary_requests[4:]
    read = "".join(given(body).partition("<new_dialogue>")[2] for body in answered)
    assert all(read.count(f"fact{n}x") == 1 for n in range(60))
    assert not (await api.summary(session))["pending"]
