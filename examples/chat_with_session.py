"""Streamed Chat Completions on a session: with X-Session-Id, send only the new message."""

import os

from openai import OpenAI

url = os.environ.get("LONGTALK_URL", "http://127.0.0.1:8000")
client = OpenAI(base_url=f"{url}/v1", api_key=os.environ["LONGTALK_KEY"])
model = client.models.list().data[0].id

session = client.post("/sessions", body={"system": "You are a shop's assistant."}, cast_to=object)
for text in ("My order number is 48213.", "What is my order number?"):
    stream = client.chat.completions.create(
        model=model,
        messages=[{"role": "user", "content": text}],
        stream=True,
        extra_headers={"X-Session-Id": session["id"]},
    )
    for chunk in stream:
        print(chunk.choices[0].delta.content or "", end="", flush=True)
    print()
