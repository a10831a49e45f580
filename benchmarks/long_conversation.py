"""One long conversation through each way in, in a 4,096-token window, against a scripted model.

    python -m benchmarks.long_conversation [--turns 1000]

Turn 3 gives an order number and the last turn asks for it. The scripted summaries never hold it, so only recall can
bring it back. The ways in take turns in blocks, and each is charged the CPU time of the service and its worker.
"""

import argparse
import asyncio
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress

import httpx2
import psutil

from service.tokens.openai import openai_counter
from tests.support.model import MODEL, ScriptedModel
from tests.support.servers import Postgres, Redis, free_port
from tests.support.service import ADMIN_KEY, Client, eventually

WINDOW = 4096
ORDER = "48213"
BLOCK = 25
SYSTEM = "You are a shop's assistant."
_PROSE = (
    "garden kettle window jacket river lantern pillow ticket basket mirror ladder candle carpet bottle engine letter "
    "green heavy quiet early wooden narrow bright spare folding woollen should could needs fits holds keeps the a with"
)


def sentence(seed):
    return " ".join(random.Random(seed).choices(_PROSE.split(), k=36)).capitalize() + "."


def line(turn, turns):
    if turn == 3:
        return f"My order number is {ORDER}."
    return "What was my order number?" if turn == turns else sentence(turn)


class Talker:
    """One conversation. Each public method is a way in, and takes one turn."""

    def __init__(self, api):
        self._api = api
        self._history = [{"role": "system", "content": SYSTEM}]
        self._named = None
        self.session = None

    async def native(self, text):
        self.session = self.session or await self._api.session(system=SYSTEM)
        await self._api.turn(self.session, text)

    async def chat_with_session(self, text):
        self.session = self.session or await self._api.session(system=SYSTEM)
        body = {"messages": [{"role": "user", "content": text}]}
        await self._post("/v1/chat/completions", body, headers={"X-Session-Id": self.session})

    async def conversation(self, text):
        self._named = self._named or (await self._api.ok("POST", "/v1/conversations"))["id"]
        await self._post("/v1/responses", {"input": text, "instructions": SYSTEM, "conversation": self._named})

    async def previous_response_id(self, text):
        body = {"input": text, "instructions": SYSTEM, "previous_response_id": self._named}
        self._named = (await self._post("/v1/responses", body))["id"]

    async def chat_resent(self, text):
        self._history.append({"role": "user", "content": text})
        answer = await self._post("/v1/chat/completions", {"messages": self._history})
        self._history.append(answer["choices"][0]["message"])

    async def responses_resent(self, text):
        self._history.append({"role": "user", "content": text})
        self._history += (await self._post("/v1/responses", {"input": self._history}))["output"]

    async def _post(self, path, body, **options):
        answer = await self._api.ok("POST", path, body, **options)
        self.session = answer["longtalk"]["session_id"]
        return answer


WAYS = [name for name in vars(Talker) if not name.startswith("_")]


async def converse(api, model, turns, clock=lambda: 0.0):
    """For each way in: the largest prompt, whether the last held the number, messages stored, and seconds spent."""
    talkers = {way: Talker(api) for way in WAYS}
    largest, spent, remembered = Counter(), Counter(), {}
    for first in range(1, turns + 1, BLOCK):
        for way, talker in talkers.items():
            began = clock()
            for turn in range(first, min(first + BLOCK, turns + 1)):
                model.say(sentence(-turn))
                await getattr(talker, way)(line(turn, turns))
            await api.settled(talker.session)
            if first > 1:  # The first block pays for imports and cold caches.
                spent[way] += clock() - began
            largest[way] = max(largest[way], *(openai_counter(MODEL).prompt(r["messages"], r) for r in model.requests))
            remembered[way] = ORDER in str(model.requests[-1])
            model.requests.clear()
    stored = {way: len(await api.messages(talker.session)) for way, talker in talkers.items()}
    return {way: (largest[way], remembered[way], stored[way], spent[way]) for way in WAYS}


async def measure(turns, settings):
    async with ScriptedModel(WINDOW) as model:
        port = free_port()
        environment = os.environ | settings | {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "scripted"}
        command = [sys.executable, "-m", "service", "serve", "--port", str(port)]
        server = await asyncio.create_subprocess_exec(*command, env=environment, stdout=subprocess.DEVNULL)
        try:
            async with Client(f"http://127.0.0.1:{port}") as api:
                await eventually(lambda: _is_ready(api), 120)
                process = psutil.Process(server.pid)
                return await converse(api, model, turns, lambda: sum(process.cpu_times()[:2]))
        finally:
            server.terminate()
            await server.wait()


async def _is_ready(api):
    with suppress(httpx2.TransportError):
        return (await api.get("/readyz")).is_success


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    turns = parser.parse_args().turns
    with Postgres() as postgres, Redis() as redis, tempfile.TemporaryDirectory() as folder:
        postgres.execute("CREATE DATABASE longtalk")
        settings = {"DATABASE_URL": postgres.url("longtalk"), "REDIS_URL": redis.url, "DATA_DIR": folder}
        settings |= {"ADMIN_KEY": ADMIN_KEY, "MODEL": MODEL, "CONTEXT_WINDOW": str(WINDOW), "LOG_LEVEL": "warning"}
        results = asyncio.run(measure(turns, {f"LONGTALK_{name}": value for name, value in settings.items()}))
    print("| way in | largest prompt | number recalled | messages stored | CPU ms a turn | to native |")
    print("|---|---|---|---|---|---|")
    for way, (largest, remembered, stored, seconds) in results.items():
        cost = f"{1000 * seconds / (turns - BLOCK):.1f} | {seconds / results['native'][3]:.2f}"
        print(f"| {way} | {largest} | {'yes' if remembered else 'no'} | {stored} | {cost} |")


if __name__ == "__main__":
    main()
