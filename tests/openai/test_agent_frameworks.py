"""Real agent frameworks, unchanged, streaming a tool loop through the Responses route."""

import pytest
from agents import Agent, ModelSettings, OpenAIResponsesModel, Runner, function_tool
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openai.types.shared import Reasoning
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.models.openai import OpenAIResponsesModel as PydanticModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.openai.talk import said, sessions
from tests.openai.test_agents import DETAILS, SIGNED, fragment, raw_stream, sent  # noqa: F401 (a fixture)
from tests.support.model import MODEL, Answer

pytestmark = pytest.mark.on("embedded")


def track(order: int) -> str:
    """Where an order is now."""
    return f"{order} is in Wuhan"


async def with_langchain(api, client, store):
    tracker, messages = tool(track), [HumanMessage("Where?")]
    options = {"use_responses_api": True, "store": store, "reasoning": {"summary": "detailed"}}
    chat = ChatOpenAI(model=MODEL, base_url=f"{api.url}/v1", api_key=api.key, **options).bind_tools([tracker])
    while True:
        first, *rest = [chunk async for chunk in chat.astream(messages)]
        reply = first + rest
        if not reply.tool_calls:
            return reply.text
        messages += [reply, *map(tracker.invoke, reply.tool_calls)]


async def with_the_agents_sdk(api, client, store):
    settings = ModelSettings(reasoning=Reasoning(summary="detailed"), store=store)
    model = OpenAIResponsesModel(MODEL, client)
    run = Runner.run_streamed(
        Agent("Shop", tools=[function_tool(track)], model=model, model_settings=settings), "Where?"
    )
    assert "reasoning_item_created" in [getattr(event, "name", None) async for event in run.stream_events()]
    return run.final_output


async def with_pydantic_ai(api, client, store):
    async def read_events(_, events):
        async for _event in events:
            pass

    # It sends reasoning back only to a model that it knows to reason.
    profile = {"openai_supports_encrypted_reasoning_content": True, "openai_supports_reasoning": True}
    model = PydanticModel(MODEL, provider=OpenAIProvider(openai_client=client), profile=profile)
    agent = PydanticAgent(model, tools=[track], model_settings={"openai_store": store})
    return (await agent.run("Where?", event_stream_handler=read_events)).output


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("run", [with_langchain, with_the_agents_sdk, with_pydantic_ai])
async def test_a_streamed_tool_loop_keeps_its_reasoning(api, client, model, sent, run, stored):  # noqa: F811
    model.say(
        raw_stream(
            {"reasoning_content": "Two orders."},
            {"content": "On it."},
            fragment(0, "track", '{"order":', **SIGNED),
            fragment(0, arguments="1}"),
            fragment(1, "track", '{"order":2}'),
        ),
        raw_stream(fragment(0, "track", '{"order":3}', id="call_3"), {"reasoning_details": DETAILS}),
        Answer("All in Wuhan.", extra={"reasoning_content": "Done."}),
    )
    assert await run(api, client, stored) == "All in Wuhan."
    assert said(model.requests[-1]) == ["Where?", "On it.", "1 is in Wuhan", "2 is in Wuhan", None, "3 is in Wuhan"]
    first, second = (message for message in sent[-1] if message["role"] == "assistant")
    assert (first["reasoning_content"], first["tool_calls"][0]["extra_content"]) == ("Two orders.", *SIGNED.values())
    assert second["reasoning_details"] == DETAILS
    assert [each["last_seq"] for each in await sessions(api)] == [7] * stored
