"""How much of each prompt repeats the one before, under `memory` with the default budget.

Run as `python -m benchmarks.recall_prefix FILE`, with a file for `longtalk eval recall`. The summariser is scripted.
"""

import asyncio
from collections.abc import Sequence
from itertools import islice, takewhile
from pathlib import Path

import typer

from service.app import open_services
from service.conversation.messages import Message, NewMessage, text_of
from service.conversation.options import Options
from service.conversation.settings import load_settings
from service.evaluation.harness import Harness, open_harness
from service.evaluation.recall import read_conversations

TURNS = 120
CONVERSATIONS = 3


async def replay(harness: Harness, history: Sequence[NewMessage], turns: Sequence[NewMessage]) -> tuple[int, ...]:
    """Repeated, recalled and all prompt tokens, and the number of prompts."""
    session = await harness.append(await harness.session(Options()), history)
    counter = await harness.services.models.counter(session.model)
    previous: list[Message] = []
    repeated = recalled = total = prompts = 0
    for message in turns:
        if message.body["role"] == "user":
            prompt = await harness.prompt(session, text_of(message.body))
            if previous:
                same = takewhile(lambda pair: pair[0] == pair[1], zip(previous, prompt.messages, strict=False))
                repeated += sum(counter.message(each) for each, _ in same)
                recalled += prompt.report["tokens"]["recalled"]
                total += prompt.tokens
                prompts += 1
            previous = prompt.messages
        session = await harness.append(session, [message])
    return repeated, recalled, total, prompts


async def run(file: Path) -> None:
    results: dict[str, list[tuple[int, ...]]] = {"its own last turns": [], "nothing but questions about the past": []}
    async with open_harness(load_settings(), open_services, "gpt-4o-mini") as harness:
        for conversation in islice(read_conversations(file), CONVERSATIONS):
            messages = [message.to_new() for message in conversation.messages]
            history, last = messages[: -2 * TURNS], messages[-2 * TURNS :]
            questions = [
                NewMessage({"role": role, "content": content})
                for each in conversation.questions[:TURNS]
                for role, content in (("user", each.question), ("assistant", each.evidence[0]))
            ]
            own, asking = results.values()
            own.append(await replay(harness, history, last))
            asking.append(await replay(harness, messages, questions))
    for name, rows in results.items():
        repeated, recalled, total, prompts = map(sum, zip(*rows, strict=True))
        if prompts:
            print(f"{name}: {repeated / total:.0%} reused, {recalled // prompts} of {total // prompts} tokens recalled")


def main(file: Path) -> None:
    asyncio.run(run(file))


if __name__ == "__main__":
    typer.run(main)
