"""CPU time, import time and memory of each client library on the hot path, beside plain aiohttp.

The libraries are not Longtalk's dependencies, so run this in an environment of its own:

    pip install orjson 'anthropic[aiohttp]' 'openai[aiohttp]' 'pydantic-ai-slim[openai,anthropic]' any-llm-sdk
    python benchmarks/client_libraries.py

Each call sends 200 messages (about 32,000 tokens) to a stub in another process, and reads a stream of 100 text deltas.
"""

import asyncio
import json
import resource
import subprocess
import sys
import time

CALLS = 20
DELTAS = 100
MESSAGES = [{"role": ("assistant", "user")[at % 2], "content": "word " * 160} for at in range(1, 200)]
CLAUDE, GPT = "claude-sonnet-5-6", "gpt-6-luna"


def anthropic_events():
    usage = {"input_tokens": 9, "output_tokens": 1}
    message = {"id": "m", "type": "message", "role": "assistant", "model": CLAUDE, "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    yield from [{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " a"}}] * DELTAS
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    yield {"type": "message_stop"}


def responses_events():
    response = {"id": "r", "object": "response", "created_at": 1, "model": GPT, "output": [], "status": "completed"}
    delta = {"item_id": "m", "output_index": 0, "content_index": 0, "delta": " a", "logprobs": []}
    yield {"type": "response.created", "response": response}
    yield from [{"type": "response.output_text.delta"} | delta] * DELTAS
    yield {"type": "response.completed", "response": response}


async def stub():
    from aiohttp import web

    streams = {
        path: "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        for path, events in (("messages", anthropic_events()), ("responses", responses_events()))
    }

    async def answer(request):
        await request.read()
        return web.Response(body=streams[request.match_info["path"]], content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/{path}", answer)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    await asyncio.Event().wait()


def plain_aiohttp(url):
    import aiohttp
    import orjson

    async def call():
        body = orjson.dumps({"model": CLAUDE, "messages": MESSAGES})
        async with session.post(f"{url}/v1/messages", data=body) as response:
            return [orjson.loads(line[5:]) for line in (await response.read()).split(b"\n") if line[:5] == b"data:"]

    session = aiohttp.ClientSession()
    return call


def anthropic_sdk(url):
    import anthropic

    client = anthropic.AsyncAnthropic(base_url=url, api_key="k", http_client=anthropic.DefaultAioHttpClient())
    return drained(lambda: client.messages.create(model=CLAUDE, messages=MESSAGES, max_tokens=99, stream=True))


def openai_sdk(url):
    import openai

    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", http_client=openai.DefaultAioHttpClient())
    return drained(lambda: client.responses.create(model=GPT, input=MESSAGES, stream=True))


def any_llm(url):
    from any_llm import AnyLLM

    client = AnyLLM.create("anthropic", api_key="k", api_base=url)
    return drained(lambda: client.acompletion(model=CLAUDE, messages=MESSAGES, max_tokens=99, stream=True))


def pydantic_ai(url):
    from pydantic_ai import ModelRequest, ModelResponse, TextPart
    from pydantic_ai.direct import model_request_stream
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    model = AnthropicModel(CLAUDE, provider=AnthropicProvider(api_key="k", base_url=url))
    history = [
        ModelRequest.user_text_prompt(each["content"])
        if each["role"] == "user"
        else ModelResponse([TextPart(each["content"])])
        for each in MESSAGES
    ]

    async def call():
        async with model_request_stream(model, history) as stream:
            return [event async for event in stream]

    return call


def drained(open_stream):
    async def call():
        return [event async for event in await open_stream()]

    return call


CLIENTS = {each.__name__: each for each in (plain_aiohttp, openai_sdk, anthropic_sdk, any_llm, pydantic_ai)}


async def measure(name, url):
    call = CLIENTS[name](url)
    assert len(await call()) >= DELTAS
    ready = time.process_time()
    for _ in range(CALLS):
        await call()
    each = (time.process_time() - ready) / CALLS * 1000
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name:14} {each:6.2f} ms a call {ready:5.1f} s to start {memory:4.0f} MB", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["stub"]:
        asyncio.run(stub())
    elif sys.argv[1:]:
        asyncio.run(measure(*sys.argv[1:]))
    else:
        with subprocess.Popen([sys.executable, __file__, "stub"], stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().strip()
                for client in CLIENTS:
                    subprocess.run([sys.executable, "-P", __file__, client, address], stderr=subprocess.DEVNULL)
            finally:
                server.kill()
