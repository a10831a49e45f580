"""A lean scripted provider that can be made to fail. Its replies say which prompt they answer."""

import asyncio
import random
import re
from collections import Counter
from contextlib import asynccontextmanager
from itertools import count

import orjson
from aiohttp import web

from benchmarks.faults.record import REPLY, SECRET, SLOWLY, SUMMARY, TURN
from benchmarks.faults.words import sentence
from service.tokens.openai import openai_counter
from tests.support.model import MODEL, SUMMARISER, malformed, tool_call


class Provider:
    def __init__(self, seed):
        self.prompt_sizes = Counter()
        self.secrets_sent = []
        self.malformed = []
        self.failure = None
        """`429`, `500`, `garbage`, `cut` or `silence`, for half of all calls."""
        self.failures = 0
        self.pause = 0
        """Seconds before a reply, or after a stream's first words."""
        self._random = random.Random(seed)
        self._calls = count(1)
        self._counter = openai_counter(MODEL)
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
        size, calls, pause = self._size(body), {}, self.pause
        texts = [message.get("content") or "" for message in body["messages"]]
        if texts[0].startswith(SUMMARISER):
            head = _summary(texts[-1])
        else:
            self.prompt_sizes[size] += 1
            if fault := malformed(body):
                self.malformed.append(str(fault.body))
            head, question = self._answer(body["messages"], texts)
            self.secrets_sent += [(question, secret) for secret in set(SECRET.findall(" ".join(texts)))]
            pause = 0.15 if body.get("stream") and f"{question} {SLOWLY}" in " ".join(texts) else pause
            if "tools" in body and self._random.random() < 0.6:
                calls = {"tool_calls": [tool_call("look_up", {"order": 48213}, f"id_{head.split()[0]}") | {"index": 0}]}
        if trap := self._traps.pop(request.headers.get("authorization"), None):
            trap[0].set()
            await trap[1].wait()
        failure = self.failure if self._random.random() < 0.5 else None
        self.failures += failure is not None
        if failure in ("429", "500"):
            return _json({"error": {"message": "Scripted failure.", "type": "server_error"}}, int(failure))
        rest = f" {sentence(self._random, 12)}"
        usage = {"prompt_tokens": size, "completion_tokens": 30, "total_tokens": size + 30}
        reason = "tool_calls" if calls else "stop"
        if body.get("stream"):
            ending = _event({"content": rest, **calls}) + _event({}, reason, usage=usage) + b"data: [DONE]\n\n"
            return await self._send(request, "text/event-stream", _event({"content": head}), ending, failure, pause)
        message = {"role": "assistant", "content": head + rest, **calls}
        whole = orjson.dumps({"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage})
        return await self._send(request, "application/json", whole[:40], whole[40:], failure, pause)

    def _size(self, body):
        messages = body["messages"]
        if "tools" in body or any(message.keys() != {"role", "content"} for message in messages):
            return self._counter.prompt(messages, body)  # OpenAI publishes no rule for these.
        # OpenAI's rule: three tokens a message, one for its role, and three to prime the reply.
        return 3 + sum(4 + self._counter.text(message["content"]) for message in messages)

    def _answer(self, messages, texts):
        """The reply's first words, and the question that it answers."""
        said = " ".join(text for message, text in zip(messages, texts, strict=True) if message["role"] == "assistant")
        last, question = _latest([reply[0] for reply in REPLY.findall(said)]), TURN.findall(" ".join(texts))[-1]
        return f"call{next(self._calls)} answers {question} after {last}.", question

    async def _send(self, request, content_type, first, rest, failure, pause):
        if not failure and not pause:
            return web.Response(body=first + rest, content_type=content_type)
        response = web.StreamResponse(headers={"content-type": content_type})
        try:
            await response.prepare(request)
            await response.write(first)
            await asyncio.sleep(3600 if failure == "silence" else pause or 0.01)
            if failure == "cut":
                request.transport.close()
            else:
                await response.write_eof(b"data: <html>\xff\x00{\n\n" if failure == "garbage" else rest)
        except ConnectionError:
            raise asyncio.CancelledError from None
        return response


def _latest(calls):
    """By number and not by place, since the call that a late tool result answers is repeated before it."""
    return max(calls, key=lambda call: int(call.removeprefix("call")), default="nothing")


def _summary(material):
    """It has enough of the material's words not to be taken for a refusal."""
    last = _latest([reply[0] for reply in REPLY.findall(material)] + SUMMARY.findall(material))
    words = dict.fromkeys(SECRET.findall(material) + re.findall(r"\b[a-z]{5,}\b", material))
    return f"read to {last}. {' '.join(list(words)[:30])}."


def _event(delta, finish_reason=None, **more):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return b"data: %b\n\n" % orjson.dumps({"choices": [choice], **more})


def _json(value, status=200):
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")
