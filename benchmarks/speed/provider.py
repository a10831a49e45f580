"""A provider that answers at once, at as little cost as possible: it never parses a prompt.

Run as `python -m benchmarks.speed.provider PORT LANGUAGE DIALOGUE`. `POST /pace` shapes streams, `POST /release` ends
those that are held, `POST /recording` sets the replies to an agent's steps, and `GET /seen` gives and resets the counts
of what was asked.
"""

import asyncio
import re
import struct
import sys
from base64 import b64encode
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from typing import Any, cast

import orjson
import uvloop

from benchmarks.speed.plan import Language
from benchmarks.speed.text import MESSAGE_TOKENS, writer_for
from service.tokens.vocabulary import O200K
from tests.support.hosted.stand_in import Says, StandIn

MODEL = "gpt-4o-mini"
WINDOW = 128_000
STEP_TAG = "step_{:06}"
"""The last of these in a prompt is the place in the recording of the reply that it gets."""

_STEP = re.compile(rb".*step_(\d{6})", re.DOTALL)
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_SUMMARY_LENGTH = re.compile(rb"at most (\d+) tokens")
_STREAM = re.compile(rb'"stream": ?true')
_ENVELOPE = b'{"id":"chatcmpl-%010d","object":"%s","created":1700000000,"model":"gpt-4o-mini","choices":[%s]%s}'
_USAGE = b',"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}'
_WHOLE = b'{"index":0,"message":%s,"logprobs":null,"finish_reason":"%s"}'
_DELTA = b'{"index":0,"delta":%s,"logprobs":null,"finish_reason":%s}'
_JSON_HEAD = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_VECTOR = b64encode(struct.pack("<1536f", *(1 / place for place in range(1, 1537)))).decode()
_STREAM_END = b"0\r\n\r\n"
_LISTING = {"object": "list", "data": [{"id": MODEL, "object": "model", "context_window": WINDOW}]}


@dataclass(frozen=True)
class Pace:
    chunks: int = MESSAGE_TOKENS
    gap: float = 0
    """Seconds between chunks. With none, the stream is one write."""
    hold: bool = False
    """Stop after the first chunk, until released."""


def _frame(data: bytes, name: bytes = b"") -> bytes:
    return b"%x\r\n%sdata: %s\n\n\r\n" % (len(name) + len(data) + 8, name, data)


@cache
def _stand_ins() -> dict[bytes, StandIn]:
    """Imported when first needed, since they load both vendors' SDKs."""
    from tests.support.hosted.claude import Claude
    from tests.support.hosted.gpt import Gpt

    return {f"/v1{each.path}".encode(): each for each in (Claude(), Gpt())}


def _chunk(choice: bytes, usage: bytes = b"") -> bytes:
    return _frame(_ENVELOPE % (0, b"chat.completion.chunk", choice, usage))


def _whole(message: dict[str, Any]) -> bytes:
    reason = b"tool_calls" if message.get("tool_calls") else b"stop"
    return _WHOLE % (orjson.dumps(message | {"role": "assistant"}), reason)


def _json(body: bytes, status: bytes = b"200 OK") -> bytes:
    return _JSON_HEAD % (status, len(body)) + body


def _embeddings(asked: dict[str, list[str]]) -> bytes:
    data = [{"index": index, "embedding": _VECTOR} for index in range(len(asked["input"]))]
    return orjson.dumps({"data": data, "usage": {"prompt_tokens": MESSAGE_TOKENS * len(data)}})


class Provider:
    def __init__(self, language: Language, dialogue: str) -> None:
        self._writer = writer_for(language, 1, dialogue)
        sample = self._writer.dialogue(5003)
        self._replies = cycle(map(_whole, sample))
        self._recording: list[bytes] = []
        # Usage is worked out from a request's size, closely enough that no client takes it for truncation.
        tokens = sum(O200K.count_piece(message["content"]) + 4 for message in sample[:500])
        self._tokens_a_byte = self._tokens_a_byte_of_chat = tokens / len(orjson.dumps(sample[:500]))
        pieces = self._writer.pieces(20_011)
        self._texts, self._pieces = cycle([message["content"] for message in sample]), cycle(pieces)
        deltas = (orjson.dumps({"content": piece}) for piece in pieces)
        self._chunks = cycle([_chunk(_DELTA % (delta, b"null")) for delta in deltas])
        self._pace = Pace()
        self._released = asyncio.Event()
        self._seen: Counter[str] = Counter()
        self._calls = 0
        self._last_prompt = b"null"
        self._streams: set[asyncio.Task[None]] = set()

    def answer(self, path: bytes, body: bytes, out: asyncio.Transport) -> None:
        match path:
            case b"/v1/chat/completions":
                self._complete(body, out)
            case b"/v1/embeddings":
                out.write(_json(_embeddings(orjson.loads(body))))
            case b"/v1/responses" | b"/v1/messages":
                out.write(self._native(path, body))
            case b"/v1/models":
                out.write(_json(orjson.dumps(_LISTING)))
            case b"/pace":
                self._pace, self._released = Pace(**orjson.loads(body)), asyncio.Event()
                out.write(_json(b"{}"))
            case b"/recording":
                recording = orjson.loads(body)
                self._recording = list(map(_whole, recording.get("replies", ())))
                self._tokens_a_byte = recording.get("tokens_a_byte", self._tokens_a_byte_of_chat)
                out.write(_json(b"{}"))
            case b"/release":
                self._released.set()
                out.write(_json(b"{}"))
            case b"/seen":
                out.write(_json(orjson.dumps({"counts": self._seen, "last": orjson.Fragment(self._last_prompt)})))
                self._seen.clear()
            case _:
                out.write(_json(b"{}", b"404 Not Found"))

    def _complete(self, body: bytes, out: asyncio.Transport) -> None:
        self._calls += 1
        read = int(len(body) * self._tokens_a_byte)
        if asked := _SUMMARY_LENGTH.search(body, 0, 1000):
            self._seen["summaries"] += 1
            if _STREAM.search(body):  # LangChain streams its summaries too, within a streamed turn.
                return self._stream(read, out, Pace(chunks=int(asked[1])))
            reply, written = _whole({"content": self._writer.summary(body.decode(), int(asked[1]))}), int(asked[1])
        else:
            self._seen["turns"] += 1
            self._seen["prompt_tokens"] += read
            self._last_prompt = body
            if _STREAM.search(body):
                return self._stream(read, out, self._pace)
            step = _STEP.match(body) if self._recording else None
            reply, written = self._recording[int(step[1])] if step else next(self._replies), MESSAGE_TOKENS
        usage = _USAGE % (read, written, read + written)
        return out.write(_json(_ENVELOPE % (self._calls, b"chat.completion", reply, usage)))

    def _native(self, path: bytes, body: bytes) -> bytes:
        """The same replies in as many deltas, as the tests' stand-in for that API writes them."""
        # Anthropic's body has the instructions after the messages.
        if asked := _SUMMARY_LENGTH.search(body, 0, 1000) or _SUMMARY_LENGTH.search(body, len(body) - 2000):
            pieces = [self._writer.summary(body.decode(), int(asked[1]))]
        elif _STREAM.search(body):
            pieces = [next(self._pieces) for _ in range(self._pace.chunks)]
        else:
            pieces = [next(self._texts)]
        self._seen["summaries" if asked else "turns"] += 1
        used = Counter(fresh=int(len(body) * self._tokens_a_byte), output=MESSAGE_TOKENS)
        whole, events = _stand_ins()[path].write(Says("".join(pieces), deltas=pieces), used, "")
        if not _STREAM.search(body):
            return _json(orjson.dumps(whole))
        frames = (_frame(orjson.dumps(event), b"event: %s\n" % event["type"].encode()) for event in events)
        return _STREAM_HEAD + b"".join(frames) + _STREAM_END

    def _stream(self, read: int, out: asyncio.Transport, pace: Pace) -> None:
        # Clients take a completion's id for the message's, so each stream needs its own.
        named = b"chatcmpl-%010d" % self._calls
        writes = [next(self._chunks) for _ in range(pace.chunks)]
        writes[0] = _STREAM_HEAD + _chunk(_DELTA % (b'{"role":"assistant","content":""}', b"null")) + writes[0]
        usage = _USAGE % (read, pace.chunks, read + pace.chunks)
        writes[-1] += _chunk(_DELTA % (b"{}", b'"stop"')) + _chunk(b"", usage) + _frame(b"[DONE]") + _STREAM_END
        writes = [each.replace(b"chatcmpl-0000000000", named) for each in writes]
        if pace.gap or pace.hold:
            task = asyncio.create_task(self._trickle(writes, pace, out))
            self._streams.add(task)
            task.add_done_callback(self._streams.discard)
        else:
            out.write(b"".join(writes))

    async def _trickle(self, writes: list[bytes], pace: Pace, out: asyncio.Transport) -> None:
        out.write(writes[0])
        if pace.hold:
            await self._released.wait()
        for each in writes[1:]:
            await asyncio.sleep(pace.gap)
            if out.is_closing():
                return
            out.write(each)


class _Connection(asyncio.Protocol):
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._buffer = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._out = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        start = buffer.find(b"\r\n\r\n") + 4
        if start < 4:
            return
        length = _LENGTH.search(buffer, 0, start)
        if len(buffer) >= start + (int(length[1]) if length else 0):
            self._buffer = bytearray()
            self._provider.answer(bytes(buffer[:start].split(b" ", 2)[1]), bytes(buffer[start:]), self._out)


async def _serve(port: int, language: Language, dialogue: str) -> None:
    provider = Provider(language, dialogue)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(provider), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1]), cast(Language, sys.argv[2]), sys.argv[3]))
