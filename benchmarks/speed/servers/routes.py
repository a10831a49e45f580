"""The thinnest FastAPI application around a way of keeping conversations, with Longtalk's names for its routes."""

import json
import os
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

DATABASE_URL = os.environ["DATABASE_URL"]
MODEL = os.environ["MODEL"]
POOL = 16
BUDGET = int(os.environ["BUDGET"])
RECENT_MESSAGES = BUDGET // 50
"""For systems that count no tokens: about as many messages as fill the budget."""


class Conversations(Protocol):
    async def append(self, session: str, messages: list[Any]) -> None: ...

    async def turn(self, session: str, content: str) -> str: ...

    def stream(self, session: str, content: str) -> AsyncIterator[str]: ...


class Agents(Protocol):
    """What a system adds to `Conversations` if it can leave a tool's call to its client."""

    async def step(self, session: str, system: str, messages: list[Any], tools: list[Any]) -> dict[str, Any]: ...


def make_app(open_conversations: Callable[[], AbstractAsyncContextManager[Conversations]]) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Conversations]]:
        async with open_conversations() as conversations:
            yield {"conversations": conversations}

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    system_prompts: dict[str, str] = {}

    @app.post("/v1/sessions/{session}/turns")
    async def turn(request: Request, session: str) -> Response:
        body, conversations = await request.json(), request.state.conversations
        if body.get("stream"):
            events = _events(conversations.stream(session, body["content"]))
            return StreamingResponse(events, media_type="text/event-stream")
        if "messages" in body:
            agents: Agents = conversations
            reply = await agents.step(session, system_prompts[session], body["messages"], body["tools"])
            return JSONResponse({"message": reply})
        return JSONResponse({"message": {"content": await conversations.turn(session, body["content"])}})

    @app.post("/v1/sessions/{session}/messages")
    async def append(request: Request, session: str) -> Response:
        await request.state.conversations.append(session, (await request.json())["messages"])
        return JSONResponse({})

    @app.post("/v1/sessions")
    async def create(request: Request) -> Response:
        session = uuid.uuid4().hex
        system_prompts[session] = (await request.json()).get("system")
        return JSONResponse({"id": session})

    return app


async def _events(pieces: AsyncIterator[str]) -> AsyncIterator[str]:
    async for piece in pieces:
        yield f'event: delta\ndata: {{"content":{json.dumps(piece)}}}\n\n'
    yield "event: done\ndata: {}\n\n"
