"""The share of input that a provider's prefix cache serves, and Longtalk's usage beside the provider's bill.

The providers are the tests' stand-ins, and the replies and summaries are scripted. Settings are the defaults.
Run as `python -m benchmarks.prefix_cache`.
"""

import asyncio
import os
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.speed.text import Writer
from service.conversation.settings import Settings
from tests.support.hosted.claude import Claude
from tests.support.hosted.gpt import Gpt
from tests.support.hosted.stand_in import KEY, StandIn
from tests.support.model import SUMMARISER
from tests.support.service import ADMIN_KEY, Client, running

TURNS = 200
SYSTEM_TOKENS, QUESTION_TOKENS, BACKGROUND_TOKENS = 400, 40, 200


async def converse(api: Client, provider: StandIn, turns: int, reply_tokens: int, **context: Any) -> dict[str, Any]:
    """One session, with a new `background` on every turn. Gives the usage totals."""
    writer = Writer("en", seed=1)

    def respond(body: dict[str, Any]) -> str:
        if SUMMARISER not in str(body.get("system") or body["input"][0]):
            return writer.text(reply_tokens)
        # A summary must keep some of what it was given, so it is the end of that.
        return (body.get("messages") or body["input"])[-1]["content"][-1]["text"][-2000:]

    provider.respond = respond
    session = await api.session(model=provider.model, system=writer.text(SYSTEM_TOKENS), context=context)
    for _ in range(turns):
        await api.turn(session, writer.text(QUESTION_TOKENS), background=writer.text(BACKGROUND_TOKENS))
        await api.settled(session)
    totals: dict[str, Any] = (await api.ok("GET", "/admin/usage", params={"session": session}))["totals"]
    return totals


async def main() -> None:
    os.environ["HOSTED_KEY"] = KEY
    print("model              reply tokens  input tokens  read  written  usage, USD  bill, USD")
    for reply_tokens in (60, 300):
        for make in (Claude, Gpt):
            with tempfile.TemporaryDirectory() as folder:
                async with make() as provider:
                    entry = {"base_url": provider.url, "kind": provider.kind, "api_key_env": "HOSTED_KEY"}
                    settings = Settings(data_dir=Path(folder), admin_key=ADMIN_KEY, providers={"hosted": entry})
                    async with running(settings) as api:
                        spent = (await converse(api, provider, TURNS, reply_tokens))["spent"]
            written = provider.tokens["written"] / spent["input_tokens"]
            print(
                f"{provider.model:18} {reply_tokens:12} {spent['input_tokens']:13,} {provider.read_share:5.1%} "
                f"{written:7.1%} {spent['cost']:11.5f} {provider.bill:10.5f}"
            )


if __name__ == "__main__":
    asyncio.run(main())
