"""Responses in a conversation, which keeps its items until it is deleted."""

import os

from openai import OpenAI

url = os.environ.get("LONGTALK_URL", "http://127.0.0.1:8000")
client = OpenAI(base_url=f"{url}/v1", api_key=os.environ["LONGTALK_KEY"])
model = client.models.list().data[0].id

conversation = client.conversations.create(items=[{"role": "developer", "content": "You are a shop's assistant."}])
for text in ("My order number is 48213.", "What is my order number?"):
    client.responses.create(model=model, input=text, conversation=conversation.id)
for item in client.conversations.items.list(conversation.id, order="asc"):
    print(f"{item.role}: {item.content[0].text}")
