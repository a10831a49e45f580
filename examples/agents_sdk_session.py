"""The Agents SDK's own session, in a conversation that names its user so that erasing the user reaches it."""

import asyncio
import os

from agents import Agent, ModelSettings, OpenAIConversationsSession, OpenAIResponsesModel, Runner, set_tracing_disabled
from openai import AsyncOpenAI

USER = "customer-7"


async def main() -> None:
    url = os.environ.get("LONGTALK_URL", "http://127.0.0.1:8000")
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key=os.environ["LONGTALK_KEY"])
    set_tracing_disabled(True)  # Traces would go to OpenAI.

    model = OpenAIResponsesModel((await client.models.list()).data[0].id, client)
    agent = Agent("Support", model=model, model_settings=ModelSettings(extra_args={"user": USER}))
    conversation = await client.conversations.create(extra_body={"longtalk": {"user": USER}})
    session = OpenAIConversationsSession(conversation_id=conversation.id, openai_client=client)
    for text in ("My order number is 48213.", "What is my order number?"):
        print((await Runner.run(agent, text, session=session)).final_output)


asyncio.run(main())
