import pytest

from tests.providers.calls import dialogue
from tests.providers.overflows import TRUE_COUNT, shapes, truncating
from tests.support.model import Failure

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
