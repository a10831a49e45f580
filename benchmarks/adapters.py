"""CPU time of a whole turn through each adapter, on a short history and on one of 32,000 tokens.

The provider is a stub in another process that answers with fixed bytes, so only Longtalk's process is measured. The
client is a bare socket in that process, and adds little. Run as `python -m benchmarks.adapters`.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import orjson
from aiohttp import web

from benchmarks.speed.text import Writer
from service.conversation.settings import Settings
from tests.support.model import tool_call
from tests.support.service import ADMIN_KEY, Client, running

MODEL = "gpt-6-luna"
"""For all three APIs, so that each turn has the same counter and prompt."""
APIS = ("chat", "responses", "anthropic")
ROUNDS, TURNS = 9, 12
REPLY = "The parcel left our warehouse on Monday and should reach you by Thursday at the latest. " * 3


async def stub() -> None:
    from tests.support.hosted.claude import Claude
    from tests.support.hosted.gpt import Gpt
    from tests.support.hosted.stand_in import Says, pieces

    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0, "model": MODEL}
    deltas = [{"delta": {"content": piece}, "finish_reason": None} for piece in pieces(REPLY)]
    chat = [head | {"choices": [{"index": 0} | each]} for each in [*deltas, {"delta": {}, "finish_reason": "stop"}]]
    answers = {"/v1/chat/completions": ({"choices": [{"message": {"content": REPLY}, "finish_reason": "stop"}]}, chat)}
    answers |= {f"/v1{each.path}": each.write(Says(REPLY), Counter(), "") for each in (Claude(), Gpt())}

    async def answer(request: web.Request) -> web.Response:
        whole, events = answers[request.path]
        if b'"stream":true' not in await request.read():
            return web.Response(body=orjson.dumps(whole))
        names = [b"event: %b\n" % each["type"].encode() if "type" in each else b"" for each in events]
        return web.Response(
            body=b"".join(b"%bdata: %b\n\n" % each for each in zip(names, map(orjson.dumps, events), strict=True))
        )

    app = web.Application(client_max_size=2**24)
    app.router.add_post("/{path:.*}", answer)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.Event().wait()


def histories() -> dict[str, list[dict]]:
    writer = Writer("en", seed=1)
    steps = [{"role": "user", "content": writer.text()}]
    for number in range(100):
        steps.append({"role": "assistant", "tool_calls": [tool_call("run", {"cmd": writer.text()}, f"call_{number}")]})
        steps.append({"role": "tool", "tool_call_id": f"call_{number}", "content": writer.text(220)})
    return {"20 messages": writer.dialogue(20), "32,000 tokens of chat": writer.dialogue(720), "100 tool calls": steps}


async def milliseconds(api: Client, session: str, *, stream: bool) -> float:
    body = orjson.dumps({"content": "And then?", "stream": stream})
    head = f"POST /v1/sessions/{session}/turns HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {ADMIN_KEY}\r\n"
    reader, writer = await asyncio.open_connection(api.base_url.host, api.base_url.port)
    for turn in range(TURNS + 1):
        if turn == 1:  # The first loads the history.
            began = time.process_time()
        writer.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        headers = await reader.readuntil(b"\r\n\r\n")
        assert headers.startswith(b"HTTP/1.1 200"), headers
        if stream:
            await reader.readuntil(b"\r\n0\r\n\r\n")
        else:
            await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
    writer.close()
    return (time.process_time() - began) / TURNS * 1000


async def main(url: str, folder: Path) -> None:
    models = {name: {"upstream_name": MODEL, "api": name} for name in APIS}
    providers = {"stub": {"base_url": url, "kind": "openai"}}
    settings = Settings(data_dir=folder, admin_key=ADMIN_KEY, providers=providers, models=models)
    print(f"{'ms of CPU a turn':32}", *(f"{name:>16}" for name in APIS))
    async with running(settings, worker=False) as api:
        for title, history in histories().items():
            sessions = {name: await api.session(model=name, context={"max_history_tokens": 64_000}) for name in APIS}
            for session in sessions.values():
                await api.append(session, *history)
            for stream in (False, True):
                times: dict[str, list[float]] = {name: [] for name in APIS}
                for _ in range(ROUNDS):
                    for name, session in sessions.items():
                        fork = await api.ok("POST", f"/v1/sessions/{session}/fork", {})
                        times[name].append(await milliseconds(api, fork["id"], stream=stream))
                costs = [median(each) for each in times.values()]
                print(f"{title + ', streamed' * stream:32}", *(f"{ms:8.2f} ({ms / costs[0]:.2f}x)" for ms in costs))


if __name__ == "__main__":
    if sys.argv[1:] == ["stub"]:
        asyncio.run(stub())
    command = [sys.executable, "-m", "benchmarks.adapters", "stub"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, tempfile.TemporaryDirectory() as data:
        try:
            asyncio.run(main(server.stdout.readline().strip(), Path(data)))
        finally:
            server.kill()
