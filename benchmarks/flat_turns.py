"""The CPU of a turn at one size of history and at ten times that: steps in one tool loop, and photos.

Run as `python -m benchmarks.flat_turns`. Turns take the product's own path on SQLite, with the worker catching up
between them. The figure is this process's CPU during the turns, so it includes the scripted model reading each request.
"""

import asyncio
import base64
import io
import random
import time
from collections.abc import Callable
from statistics import mean

from PIL import Image

from service.app import open_services
from service.conversation.messages import Message, NewMessage
from service.conversation.options import Options
from service.conversation.sessions import Caller
from service.conversation.settings import Settings
from service.evaluation.harness import Harness, open_harness
from service.providers.retirement import DEFAULT_MODEL
from service.turns.requests import TurnRequest

TURNS = 100
"""Enough to take in several folds."""
_RANDOM = random.Random(0)


def call(n: int) -> Message:
    function = {"name": "shell", "arguments": f'{{"command": "pytest tests/test_unit_{n}.py"}}'}
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": f"c{n}", "type": "function", "function": function}],
    }


def result(n: int) -> Message:
    lines = [f"tests/test_unit_{n}.py::test_case_{case} passed in {_RANDOM.random():.2f} s" for case in range(20)]
    return {"role": "tool", "tool_call_id": f"c{n}", "content": "\n".join(lines)}


def photo(n: int) -> Message:
    encoded = io.BytesIO()
    Image.frombytes("RGB", (640, 480), _RANDOM.randbytes(640 * 480 * 3)).save(encoded, "JPEG")
    url = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
    return {
        "role": "user",
        "content": [{"type": "text", "text": f"Photo {n}."}, {"type": "image_url", "image_url": {"url": url}}],
    }


def loop(steps: int) -> tuple[list[Message], Callable[[int], tuple[Message, Message]]]:
    log = [{"role": "user", "content": "Make the tests pass."}]
    log += [*(each for n in range(steps) for each in (call(n), result(n))), call(steps)]
    return log, lambda turn: (result(steps + turn), call(steps + turn + 1))


def album(photos: int) -> tuple[list[Message], Callable[[int], tuple[Message, Message]]]:
    reply = {"role": "assistant", "content": "I see."}
    log = [each for n in range(photos) for each in (photo(n), reply)]
    return log, lambda turn: ({"role": "user", "content": f"Question {turn} about the last photo."}, reply)


async def measure(harness: Harness, history: Callable[[int], tuple], size: int, context: dict[str, int]) -> float:
    log, exchange = history(size)
    session = await harness.session(Options.model_validate({"context": context}))
    session = await harness.append(session, [NewMessage(each) for each in log])
    seconds, tokens = [], []
    for turn in range(TURNS + 1):
        asked, harness.script.reply = exchange(turn)
        began = time.process_time()
        answer = await harness.services.turns.run(Caller(), session.id, TurnRequest([NewMessage(asked)]))
        seconds.append(time.process_time() - began)
        tokens.append(answer["context"]["prompt_tokens"])
        await harness.settled(session)
    warm = mean(seconds[1:])
    print(f"  {size:>5}: {warm * 1000:5.1f} ms a turn ({seconds[0] * 1000:.0f} the first), {mean(tokens):,.0f} tokens")
    return warm


async def main() -> None:
    cases = {
        "steps, in a prompt of 16,000": (loop, 100, {"max_prompt_tokens": 16_000}),
        "steps, in a prompt of 32,000": (loop, 200, {"max_prompt_tokens": 32_000}),
        "photos, in a history of 4,000": (album, 20, {"max_history_tokens": 4000}),
    }
    async with open_harness(Settings(), open_services, DEFAULT_MODEL) as harness:
        for name, (history, size, context) in cases.items():
            print(name)
            small, large = [await measure(harness, history, each, context) for each in (size, 10 * size)]
            print(f"  ten times the size costs {large / small:.2f} times the CPU")


if __name__ == "__main__":
    asyncio.run(main())
