"""A lean scripted provider that can be made to fail. Its replies say which prompt they answer."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count

import orjson
from aiohttp import web

from benchmarks.faults.record import REPLY, TURN
from benchmarks.faults.words import sentence
from service.tokens.openai import openai_counter
from tests.support.model import MODEL, SUMMARISER


class Provider:
    def __init__(self, seed):
        self.prompt_sizes = Counter()
        self.trouble = None
        """`429`, `500`, `garbage`, `cut` or `silence`, for half of all calls."""
        self.troubled = 0
        self.pause = 0
        """Seconds before a reply, or after a stream's first words."""
        self._random = random.Random(seed)
        self._calls = count(1)
        self._tokens = openai_counter(MODEL).text
        self._traps = {}

    async def __aenter__(self):
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @asynccontextmanager
    async def mid_call(self, key):
        """Entered once the process with this provider key has a call open, which is answered on leaving."""
        caught, freed = self._traps[f"Bearer {key}"] = asyncio.Event(), asyncio.Event()
        try:
            await asyncio.wait_for(caught.wait(), 180)
            yield
        finally:
            freed.set()

    async def _handle(self, request):
        if request.method == "GET":
            return _json({"object": "list", "data": [{"id": MODEL, "object": "model"}]})
        body = orjson.loads(await request.read())
        messages = body["messages"]
        # OpenAI's rule: three tokens a message, one for its role, and three to prime the reply.
        size = 3 + sum(4 + self._tokens(message["content"]) for message in messages)
        if messages[0]["content"].startswith(SUMMARISER):
            head = f"read to {REPLY.findall(messages[-1]['content'])[-1][0]}."
        else:
            self.prompt_sizes[size] += 1
            replies = [message["content"] for message in messages if message["role"] == "assistant"]
            last = REPLY.match(replies[-1])[1] if replies else "nothing"
            head = f"call{next(self._calls)} answers {TURN.findall(messages[-1]['content'])[-1]} after {last}."
        if trap := self._traps.pop(request.headers.get("authorization"), None):
            trap[0].set()
            await trap[1].wait()
        trouble = self.trouble if self._random.random() < 0.5 else None
        self.troubled += trouble is not None
        if trouble in ("429", "500"):
            return _json({"error": {"message": "Scripted trouble.", "type": "server_error"}}, int(trouble))
        rest = f" {sentence(self._random, 12)}"
        usage = {"prompt_tokens": size, "completion_tokens": 30, "total_tokens": size + 30}
        if body.get("stream"):
            ending = _event({"content": rest}) + _event({}, "stop", usage=usage) + b"data: [DONE]\n\n"
            return await self._send(request, "text/event-stream", _event({"content": head}), ending, trouble)
        choice = {"index": 0, "message": {"role": "assistant", "content": head + rest}, "finish_reason": "stop"}
        whole = orjson.dumps({"choices": [choice], "usage": usage})
        return await self._send(request, "application/json", whole[:40], whole[40:], trouble)

    async def _send(self, request, content_type, first, rest, trouble):
        if not trouble and not self.pause:
            return web.Response(body=first + rest, content_type=content_type)
        response = web.StreamResponse(headers={"content-type": content_type})
        try:
            await response.prepare(request)
            await response.write(first)
            await asyncio.sleep(3600 if trouble == "silence" else self.pause or 0.01)
            if trouble == "cut":
                request.transport.close()
            else:
                await response.write_eof(b"data: <html>\xff\x00{\n\n" if trouble == "garbage" else rest)
        except ConnectionError:
            raise asyncio.CancelledError from None
        return response


def _event(delta, finish_reason=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return b"data: %b\n\n" % orjson.dumps({"choices": [choice], **more})


def _json(value, status=200):
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")
