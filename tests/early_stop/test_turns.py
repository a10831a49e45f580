import pytest

from tests.support.model import Answer, Failure, tool_call
from tests.support.service import eventually

pytestmark = pytest.mark.on("embedded")

SURE = "Your parcel left our depot on Monday and it should reach your door by Friday at the latest."
WHOLE = SURE + " Perhaps it is somewhere else." * 12
FIGURES = [-0.01] * 19 + [-2.0]
TOOLS = [{"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}]


def rambling(**more):
    return Answer(WHOLE, logprobs=FIGURES, **more)


@pytest.mark.parametrize(("early_stop", "stopped"), [({}, False), ({"preset": "factual"}, True)])
async def test_an_even_choice_of_words_stops_only_the_aggressive_preset(api, model, early_stop, stopped):
    model.say(Answer(WHOLE, logprobs=[-0.7]))
    assert (await api.turn(await api.session(early_stop=early_stop), "Why?"))["early_stop"]["stopped"] is stopped


async def test_plain_and_streamed_turns_stop_and_hang_up(api, model):
    session = await api.session(early_stop={})
    model.say(rambling(hold_after=40), rambling(hold_after=40), "Sure. " * 30)
    plain = await api.turn(session, "Where is it?")
    *deltas, (_, done) = await api.stream_turn(session, "Where is it?", logprobs=True)
    await eventually(lambda: model.disconnects == 2)
    sure = await api.turn(session, "Are you sure?")

    assert all(request["stream"] and request["logprobs"] for request in model.requests)
    assert "".join(delta["content"] for _, delta in deltas) == SURE
    assert [message["content"] for message in (await api.messages(session))[1::2]] == [SURE, SURE, "Sure. " * 30]
    assert plain["logprobs"] is sure["logprobs"] is None
    assert "".join(each["token"] for each in done["logprobs"]) == SURE
    assert (sure["finish_reason"], sure["early_stop"]["active"], sure["early_stop"]["stopped"]) == ("stop", True, False)
    for answer in (plain, done):
        assert (answer["finish_reason"], answer["early_stop"]["stopped"]) == ("low_confidence", True)
        assert answer["usage"]["estimated"]
        assert answer["usage"]["completion_tokens"] > 19, "what was held back is billed too"

    totals = (await api.ok("GET", "/admin/usage"))["totals"]
    credited = sum(answer["early_stop"]["estimated_saved_tokens"] for answer in (plain, done))
    assert (totals["early_stops"], totals["spent"]["estimated_calls"]) == (2, 2)
    assert totals["saved"]["tokens"] == totals["saved"]["early_stop"]["tokens"] == credited > 0


async def test_a_reply_that_was_already_written_saves_nothing(api, model):
    frame = b'data: {"choices":[{"delta":{"content":" word"},"logprobs":{"content":[{"logprob":-3}]}}]}\n\n'
    end = b'data: {"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":50}}\n\n'
    model.say(frame * 50 + end)
    answer = await api.turn(await api.session(early_stop={}), "Hello")
    assert (answer["finish_reason"], answer["usage"]["completion_tokens"]) == ("low_confidence", 50)
    assert answer["early_stop"]["estimated_saved_tokens"] == 0


@pytest.mark.parametrize(("words", "sure", "kept"), [(30, 5, 16), (36, 20, 23), (26, 20, 23)])
async def test_a_short_reply_is_stopped_too(api, model, words, sure, kept):
    model.say(Answer(" word" * words, logprobs=[-0.01] * sure + [-3.0]))
    answer = await api.turn(await api.session(early_stop={}), "Hello")
    assert (answer["finish_reason"], answer["message"]["content"]) == ("low_confidence", " word" * kept)
    if words < kept + 8:
        assert (answer["early_stop"]["estimated_saved_tokens"], answer["usage"]["estimated"]) == (0, False)


async def test_it_stays_off_and_says_why(api, model):
    session = await api.session(early_stop={"preset": "factual"})
    refusals = [Failure(400, "Unknown field."), Failure(403, "Not allowed."), Failure(500, "logprobs are off")]
    for reason, replies, body in [
        ("no_logprobs", [Answer(WHOLE, logprobs=[])], {}),
        ("no_logprobs", [rambling()], {"model": "gpt-5"}),
        ("structured_output", [rambling()], {"response_format": {"type": "json_object"}}),
        *(("logprobs_refused", [refusal, rambling()], {}) for refusal in refusals),
        ("tools", [rambling(tool_calls=[tool_call("track")])], {"tools": TOOLS}),
    ]:
        model.say(*replies)
        answer = await api.turn(session, "Where is it?", **body)
        assert (answer["early_stop"]["active"], answer["early_stop"]["reason"]) == (False, reason)
        assert answer["message"]["content"] == WHOLE
    assert answer["message"]["tool_calls"]
    assert not model.refusals


async def test_a_turn_without_it_is_sent_as_it_is(api, model):
    model.say(rambling())
    answer = await api.turn(await api.session(early_stop={}), "Where is it?", early_stop=None)
    assert (answer["message"]["content"], answer["early_stop"]) == (WHOLE, None)
    assert not {"stream", "logprobs"} & model.requests[0].keys()


async def test_failures_store_nothing_and_are_not_retried(api, model):
    session = await api.session(early_stop={})
    model.say(Failure(503), Failure(400), rambling(cut_after=10))
    assert (await api.try_turn(session, "Hello")).status_code == 502
    assert (await api.try_turn(session, "Hello", logprobs=True)).status_code == 400
    assert (await api.try_turn(session, "Hello")).status_code == 502
    assert (len(model.requests), await api.messages(session)) == (3, [])
    assert (await api.ok("GET", "/admin/usage"))["totals"]["spent"]["output_tokens"] == 10


async def test_a_client_that_leaves_keeps_only_what_it_got(api, model):
    session = await api.session(early_stop={})
    model.say(rambling(hold_after=21))
    async with api.stream("POST", f"/v1/sessions/{session}/turns", json={"content": "Hi", "stream": True}) as response:
        async for line in response.aiter_lines():
            if '"."' in line:
                break
    _, reply = await eventually(lambda: api.messages(session))
    assert (reply["content"], reply["status"]) == (SURE, "incomplete")
