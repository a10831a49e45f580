"""LangChain's middleware on recorded runs. It runs in the peer's own environment, and calls no model.

Each line of input is a `baselines.Run`. Each line of output is one prompt, with what the summariser read for it.
"""

import json
import sys

from langchain.agents.middleware import ClearToolUsesEdit, SummarizationMiddleware
from langchain_core.language_models import SimpleChatModel
from langchain_core.messages import convert_to_messages

SUMMARY_PART = 16
"""The scripted summary takes one part in this many of the limit, as Longtalk's does, and says nothing either."""
KEPT_PART = 3
"""A summary leaves one part in this many of the limit verbatim, about what Longtalk's fold leaves."""
read = []


class Summariser(SimpleChatModel):
    tokens: int

    @property
    def _llm_type(self):
        return "scripted"

    def _call(self, messages, *_, **__):
        read.extend(message.text for message in messages)
        return " filler" * self.tokens


def prompts(way, bodies, tokens, calls):
    messages = convert_to_messages(bodies)
    for at, message in enumerate(messages):
        message.id = str(at)

    def is_original(message):
        return (message.id or "").isdigit() and message.content == messages[int(message.id)].content

    def count(some):
        return sum(tokens[int(each.id)] if is_original(each) else 4 + len(each.text.split()) for each in some)

    def as_sent(message):
        body = bodies[int(message.id)] if (message.id or "").isdigit() else {"role": "user"}
        return body if is_original(message) else body | {"content": message.text}

    state, seen = [], 0
    for end, limit in calls:
        state, seen = state + messages[seen:end], end
        if way == "summarisation":
            middleware = SummarizationMiddleware(
                Summariser(tokens=limit // SUMMARY_PART),
                trigger=("tokens", limit),
                keep=("tokens", limit // KEPT_PART),
                token_counter=count,
            )
            if update := middleware.before_model({"messages": state}, None):
                state = update["messages"][1:]
            prompt = state
        else:
            prompt = list(state)
            ClearToolUsesEdit(trigger=limit).apply(prompt, count_tokens=count)
        yield {"messages": [as_sent(each) for each in prompt], "read": "\n".join(read)}
        read.clear()


if __name__ == "__main__":
    for line in sys.stdin:
        for each in prompts(sys.argv[1], *json.loads(line)):
            print(json.dumps(each))
