import asyncio
from contextlib import asynccontextmanager

import orjson
from aiohttp import web
from aiohttp.test_utils import TestServer

from service.conversation.replies import Call
from service.providers.assembly import ReplyAssembler


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def dialogue(messages, words=50):
    return [(user, assistant)[(messages - at - 1) % 2]("word " * words) for at in range(messages)]


def call_for(model, messages=None, cap=None, **params):
    messages = messages or [user("Hello")]
    return Call(messages, model.counter.prompt(messages, params), params, cap)


async def plain(model, call):
    return await model.complete(call)


async def streamed(model, call):
    assembler = ReplyAssembler()
    async for chunks in model.stream(call):
        assembler.add(chunks)
    return assembler.reply(call, model.counter)


def events(*frames):
    return b"".join(b"data: " + orjson.dumps(frame) + b"\n\n" for frame in frames)


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


async def until(condition):
    for _ in range(500):
        if condition():
            return
        await asyncio.sleep(0.01)
    raise AssertionError("It never happened.")


@asynccontextmanager
async def serving(routes):
    """A provider that answers each path with a handler or a JSON value. Yields its base URL."""

    async def answer(request):
        found = routes.get(request.path)
        if found is None:
            raise web.HTTPNotFound
        return await found(request) if callable(found) else web.json_response(found)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as server:
        yield str(server.make_url("/v1"))
