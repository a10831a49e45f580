"""LangChain's ChatOpenAI (pip install langchain-openai), with no trimming or memory of its own."""

import os

from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI

url = os.environ.get("LONGTALK_URL", "http://127.0.0.1:8000")
chat = ChatOpenAI(model="default", base_url=f"{url}/v1", api_key=os.environ["LONGTALK_KEY"])

history = []
for text in ("My order number is 48213.", "What is my order number?"):
    history.append(HumanMessage(text))
    history.append(chat.invoke(history))
    print(history[-1].text)
