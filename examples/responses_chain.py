"""Responses, chained by previous_response_id. Naming the same response twice makes a branch."""

import os

from openai import OpenAI

url = os.environ.get("LONGTALK_URL", "http://127.0.0.1:8000")
client = OpenAI(base_url=f"{url}/v1", api_key=os.environ["LONGTALK_KEY"])
model = client.models.list().data[0].id

first = client.responses.create(model=model, input="My order number is 48213.")
for text in ("What is my order number?", "Spell out my order number."):
    print(client.responses.create(model=model, input=text, previous_response_id=first.id).output_text)
