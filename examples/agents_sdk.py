"""OpenAI's Agents SDK (pip install openai-agents), with its history kept by Longtalk."""

import asyncio
import os

from agents import Agent, Runner, function_tool, set_default_openai_client, set_tracing_disabled
from openai import AsyncOpenAI


@function_tool
def track(order: int) -> str:
    """Where an order is now."""
    return f"Order {order} left the warehouse this morning."


async def main() -> None:
    url = os.environ.get("LONGTALK_URL", "http://127.0.0.1:8000")
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key=os.environ["LONGTALK_KEY"])
    set_default_openai_client(client, use_for_tracing=False)
    set_tracing_disabled(True)  # Traces would go to OpenAI.

    model = (await client.models.list()).data[0].id
    agent = Agent("Support", instructions="You are a shop's assistant.", tools=[track], model=model)
    conversation = await client.conversations.create()
    for text in ("My order number is 48213.", "Where is my order?"):
        print((await Runner.run(agent, text, conversation_id=conversation.id)).final_output)


asyncio.run(main())
