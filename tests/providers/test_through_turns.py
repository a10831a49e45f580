import pytest

from tests.providers.calls import dialogue
from tests.providers.overflows import TRUE_COUNT, shapes, truncating
from tests.support.model import Answer, Failure

pytestmark = pytest.mark.on("embedded")


async def long_session(api):
    session = await api.session(context={"strategy": "window"})
    await api.ok("POST", f"/v1/sessions/{session}/messages", {"messages": dialogue(61)[:-1]})
    return session


@pytest.mark.parametrize("stream", [False, True])
async def test_a_turn_outlives_an_overflow_that_its_figures_do_not_explain(api, provider, stream):
    session = await long_session(api)
    provider.say(Failure(400, shapes(8192, 0)["dashscope"]), "It fits.")
    response = await api.try_turn(session, "Go on", stream=stream)
    assert response.is_success
    assert "It fits." in response.text
    refused, accepted = (len(body["messages"]) for body in provider.requests)
    assert refused / 2 < accepted < refused


async def test_a_turn_is_not_answered_from_a_truncated_prompt(api, provider):
    provider.respond = truncating(1024)
    await api.turn(await long_session(api), "Go on")
    assert TRUE_COUNT.prompt(provider.requests[-1]["messages"], {}) <= 1024


@pytest.mark.parametrize("stream", [False, True])
async def test_a_test_call_is_booked_and_not_shown(api, provider, stream):
    def respond(body):
        reported.append(int(0.4 * TRUE_COUNT.prompt(body["messages"], {})))
        return Answer(
            "Okay", usage={"prompt_tokens": reported[-1], "total_tokens": reported[-1] + 1, "completion_tokens": 1}
        )

    provider.respond, reported, session = respond, [], await long_session(api)
    answer = (await api.stream_turn(session, "Go on"))[-1][1] if stream else await api.turn(session, "Go on")
    spent = (await api.ok("GET", "/admin/usage"))["totals"]["spent"]
    assert (spent["calls"], spent["input_tokens"], spent["output_tokens"]) == (2, sum(reported), 2)
    assert answer["usage"]["prompt_tokens"] == reported[0]
    assert "probe" not in str(answer)
