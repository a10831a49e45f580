"""A scripted OpenAI-compatible provider on loopback. It is as strict as the real ones, and counts as OpenAI does."""

import argparse
import asyncio
import base64
import re
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Any

import numpy as np
import orjson
from aiohttp import web

from service.conversation.messages import PRIVATE_FIELD, text_of
from service.tokens.openai import openai_counter

MODEL = "gpt-4o-mini"
SUMMARISER = "You keep the running summary"
ROLES = {"system", "developer", "user", "assistant", "tool", "function"}
DIMENSIONS = 256
_PIECE = re.compile(r"\s*(?:[A-Za-z0-9']+|\S)|\s+")


@dataclass
class Answer:
    """A reply. A stream sends a role chunk, then one chunk for each word, Chinese character or tool-call fragment."""

    content: str | None = None
    tool_calls: list[dict] | None = None
    finish_reason: str | None = None
    logprobs: list[float] | None = None
    """One for each word, the last repeating; sent if the call asks. `[]` is a model that gives none."""
    usage: dict | bool | None = None
    """Laid over the real figures. False leaves usage out."""
    extra: dict = field(default_factory=dict)
    """More fields of the message."""
    gate: asyncio.Event | None = None
    hold_after: int | None = None
    """Wait on the gate (for ever, without one) after this many chunks, not counting the role's."""
    cut_after: int | None = None
    """Drop the connection after this many chunks, not counting the role's."""
    delay: float = 0
    """Seconds between chunks."""


@dataclass
class Failure:
    status: int
    body: Any = "The scripted model failed."
    """A string becomes the message of an OpenAI error; bytes are sent as they are; the rest is sent as JSON."""
    headers: dict = field(default_factory=dict)


def tool_call(name, arguments="{}", id="call_1"):
    arguments = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def bag_of_words(text):
    vector = np.zeros(DIMENSIONS, np.float32)
    for word in re.findall(r"[a-z0-9]+|\w", text.lower()):
        vector[zlib.crc32(word.encode()) % DIMENSIONS] += 1
    return vector / (np.linalg.norm(vector) or 1)


class ScriptedModel:
    """A reply is a str, an Answer, a Failure, bytes (sent raw with status 200), or a callable from the body to one."""

    def __init__(self, window=8192, *, port=0, record=True):
        self.window = window
        self.listed = [{"id": MODEL, "object": "model", "max_model_len": window}]
        self.respond = lambda body: "Okay."
        self.summarise = lambda body: f"Summary {len(self.summary_requests)} of the conversation."
        self.embed = bag_of_words
        self.requests, self.summary_requests, self.embedding_requests = [], [], []
        self.refusals = []
        """Why calls were refused as a real provider would."""
        self.headers = {}
        """Of the last request."""
        self.disconnects = 0
        self.app = web.Application(client_max_size=2**28)
        self.app.router.add_post("/v1/chat/completions", self._chat)
        self.app.router.add_post("/v1/embeddings", self._embeddings)
        self.app.router.add_get("/v1/models", self._models)
        self._port, self._record = port, record
        self._replies, self._summaries = deque(), deque()

    def say(self, *replies):
        self._replies.extend(replies)

    def say_summary(self, *replies):
        self._summaries.extend(replies)

    async def __aenter__(self):
        self._runner = web.AppRunner(self.app, handler_cancellation=True, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, error_type, *_):
        await self._runner.cleanup()
        unused = [*self._replies, *self._summaries]
        assert error_type or not unused, f"Scripted replies were never asked for: {unused}"

    async def _models(self, request):
        self.headers = request.headers
        if isinstance(self.listed, Failure):
            return _failed(self.listed)
        return _json({"object": "list", "data": self.listed})

    async def _embeddings(self, request):
        self.headers = request.headers
        body = orjson.loads(await request.read())
        if self._record:
            self.embedding_requests.append(body)
        texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
        if not texts or not all(texts) or len(texts) > 2048:
            return self._refuse(_invalid("'$.input' is invalid."))
        data = []
        for index, text in enumerate(texts):
            vector = await _settled(self.embed(text))
            if isinstance(vector, Failure):
                return _failed(vector)
            vector = np.asarray(vector, "<f4")
            packed = body.get("encoding_format") == "base64"
            data.append({"index": index, "embedding": base64.b64encode(vector).decode() if packed else vector.tolist()})
        tokens = sum(map(openai_counter(MODEL).text, texts))
        return _json({"object": "list", "data": data, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}})

    async def _chat(self, request):
        self.headers = request.headers
        body = orjson.loads(await request.read())
        messages = body["messages"]
        summary = bool(messages) and messages[0]["role"] == "system" and text_of(messages[0]).startswith(SUMMARISER)
        if self._record:
            (self.summary_requests if summary else self.requests).append(body)
        if refusal := malformed(body):
            return self._refuse(refusal)
        counter = openai_counter(body["model"]) or openai_counter(MODEL)
        prompt_tokens = counter.prompt(messages, body)
        cap = body.get("max_completion_tokens") or body.get("max_tokens")
        if prompt_tokens + (cap or 1) > self.window:
            return self._refuse(_overflow(self.window, prompt_tokens, cap or 0))

        queue, default = (self._summaries, self.summarise) if summary else (self._replies, self.respond)
        reply = queue.popleft() if queue else default
        reply = await _settled(reply(body)) if callable(reply) else reply
        if isinstance(reply, Failure):
            return _failed(reply)
        if isinstance(reply, bytes):
            return web.Response(
                body=reply, content_type="text/event-stream" if body.get("stream") else "application/json"
            )
        answer = Answer(reply) if isinstance(reply, str) else reply
        written = _Written(answer, body, counter, prompt_tokens, cap or self.window - prompt_tokens)
        try:
            if answer.gate and not (body.get("stream") and answer.hold_after is not None):
                await answer.gate.wait()
            if body.get("stream"):
                return await _stream(request, answer, written)
            if answer.cut_after is not None:
                await web.StreamResponse().prepare(request)
                request.transport.close()
            return _json(written.completion())
        except (asyncio.CancelledError, ConnectionError):
            self.disconnects += answer.cut_after is None
            raise asyncio.CancelledError from None

    def _refuse(self, failure):
        self.refusals.append(failure.body["error"]["message"])
        return _failed(failure)


class _Written:
    """An answer as this call gets it: cut at the cap, with its usage and logprobs."""

    def __init__(self, answer, body, counter, prompt_tokens, cap):
        self.answer, self.body, self.content = answer, body, answer.content
        self.finish_reason = answer.finish_reason or ("tool_calls" if answer.tool_calls else "stop")
        tokens = counter.text(self.content or "")
        if tokens > cap:
            self.content, self.finish_reason, tokens = counter.clip(self.content, cap), "length", cap
        for call in answer.tool_calls or ():
            tokens += counter.text(call["function"]["name"] + call["function"]["arguments"])
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": tokens, "total_tokens": prompt_tokens + tokens}
        self.usage = {} if answer.usage is False else {"usage": usage | (answer.usage or {})}
        self.head = {"id": "chatcmpl-scripted", "created": 0, "model": body["model"]}

    def logprobs(self, pieces, start=0):
        values = [-0.01] if self.answer.logprobs is None else self.answer.logprobs
        if not (self.body.get("logprobs") and values):
            return None
        return {
            "content": [
                {"token": piece, "logprob": values[min(index, len(values) - 1)], "bytes": None, "top_logprobs": []}
                for index, piece in enumerate(pieces, start)
            ]
        }

    def completion(self):
        message = {"role": "assistant", "content": self.content, "refusal": None, "annotations": []}
        if self.answer.tool_calls:
            message["tool_calls"] = self.answer.tool_calls
        choice = {
            "index": 0,
            "message": message | self.answer.extra,
            "logprobs": self.logprobs(_PIECE.findall(self.content or "")),
            "finish_reason": self.finish_reason,
        }
        return self.head | {"object": "chat.completion", "choices": [choice]} | self.usage

    def frame(self, delta, logprobs=None, finish_reason=None):
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}
        return self._event({"choices": [choice]})

    def _event(self, fields):
        return b"data: " + orjson.dumps(self.head | {"object": "chat.completion.chunk"} | fields) + b"\n\n"

    def frames(self):
        for index, piece in enumerate(_PIECE.findall(self.content or "")):
            yield self.frame({"content": piece}, self.logprobs([piece], index))
        for index, call in enumerate(self.answer.tool_calls or ()):
            arguments = call["function"]["arguments"]
            yield self.frame(
                {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
            )
            for start in range(0, len(arguments), 8):
                fragment = {"index": index, "function": {"arguments": arguments[start : start + 8]}}
                yield self.frame({"tool_calls": [fragment]})

    def ending(self):
        asked = self.usage and (self.body.get("stream_options") or {}).get("include_usage")
        usage = self._event({"choices": []} | self.usage) if asked else b""
        return self.frame({}, finish_reason=self.finish_reason) + usage + b"data: [DONE]\n\n"


async def _stream(request, answer, written):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(written.frame({"role": "assistant", "content": "", "refusal": None} | answer.extra))
    frames = list(written.frames())
    for sent in range(len(frames) + 1):
        if answer.hold_after is not None and sent == min(answer.hold_after, len(frames)):
            await (answer.gate or asyncio.Event()).wait()
        if answer.cut_after is not None and sent == min(answer.cut_after, len(frames)):
            await asyncio.sleep(0.05)  # Lets the client read what was sent.
            request.transport.close()
            return response
        if sent < len(frames):
            await response.write(frames[sent])
            if answer.delay:
                await asyncio.sleep(answer.delay)
    await response.write_eof(written.ending())
    return response


def malformed(body):
    if re.match(r"gpt-5|o\d", body["model"]):
        if "max_tokens" in body:
            return _invalid("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", "max_tokens")
        if body.get("temperature", 1) != 1:
            return _invalid("Unsupported value: 'temperature' supports only the default (1).", "temperature")
        if body.get("logprobs"):
            return _invalid("Unsupported parameter: 'logprobs' is not supported with this model.", "logprobs")
    if PRIVATE_FIELD in body:
        return _invalid(f"Unrecognized request argument supplied: {PRIVATE_FIELD}")
    if "stream_options" in body and not body.get("stream"):
        return _invalid("'stream_options' is only allowed when 'stream' is enabled.", "stream_options")
    if not body["messages"]:
        return _invalid("Invalid 'messages': empty array.", "messages")
    unanswered = set()
    for message in body["messages"]:
        role = message.get("role")
        if role not in ROLES:
            return _invalid(f"Invalid role: {role!r}.", "messages")
        if PRIVATE_FIELD in message:
            return _invalid(f"Unknown message field: {PRIVATE_FIELD!r}.", "messages")
        if message.get("tool_calls") == []:
            return _invalid("Invalid 'tool_calls': empty array.", "messages")
        if message.get("content") is None and not (
            role == "function" or any(map(message.get, ("tool_calls", "function_call", "refusal", "audio")))
        ):
            return _invalid("Invalid value for 'content': expected a string, got null.", "messages")
        if role == "tool":
            if message.get("tool_call_id") not in unanswered:
                return _invalid("Messages with role 'tool' must answer a preceding message with 'tool_calls'.")
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            break
        else:
            unanswered = {call["id"] for call in message.get("tool_calls") or ()}
    if unanswered:
        return _invalid(f"A message with 'tool_calls' must be followed by a result for each: {sorted(unanswered)}.")
    return None


def _invalid(message, param=None, code=None):
    return Failure(400, {"error": {"message": message, "type": "invalid_request_error", "param": param, "code": code}})


def _overflow(window, prompt, cap):
    return _invalid(
        f"This model's maximum context length is {window} tokens. However, you requested {prompt + cap} tokens "
        f"({prompt} in the messages, {cap} in the completion). Please reduce the length of the messages or completion.",
        "messages",
        "context_length_exceeded",
    )


def _failed(failure):
    body = failure.body
    if isinstance(body, str):
        body = {"error": {"message": body, "type": "scripted_error", "param": None, "code": None}}
    raw = body if isinstance(body, bytes) else orjson.dumps(body)
    return web.Response(status=failure.status, body=raw, content_type="application/json", headers=failure.headers)


def _json(value):
    return web.Response(body=orjson.dumps(value), content_type="application/json")


async def _settled(value):
    return await value if isawaitable(value) else value


async def _serve(port, window):
    async with ScriptedModel(window, port=port, record=False) as model:
        print(model.url, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--window", type=int, default=8192)
    arguments = parser.parse_args()
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(arguments.port, arguments.window))
