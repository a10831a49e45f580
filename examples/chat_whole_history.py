"""Chat Completions as most clients use it: send the whole history, and Longtalk fits it to the budget."""

import os

from openai import OpenAI

url = os.environ.get("LONGTALK_URL", "http://127.0.0.1:8000")
client = OpenAI(base_url=f"{url}/v1", api_key=os.environ["LONGTALK_KEY"])
model = client.models.list().data[0].id

history = [{"role": "system", "content": "You are a shop's assistant."}]
for text in ("My order number is 48213.", "What is my order number?"):
    history.append({"role": "user", "content": text})
    reply = client.chat.completions.create(model=model, messages=history, user="customer-7").choices[0].message
    history.append({"role": "assistant", "content": reply.content})
    print(reply.content)
