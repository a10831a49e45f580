"""The OpenAI Agents SDK with SQLAlchemySession, tuned: the last 80 items, session objects kept, on aiohttp."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, SessionSettings
from agents.extensions.memory import SQLAlchemySession
from openai import AsyncOpenAI, DefaultAioHttpClient
from sqlalchemy.ext.asyncio import create_async_engine

from benchmarks.speed.plan import SYSTEM_PROMPT
from benchmarks.speed.servers.routes import DATABASE_URL, MODEL, POOL, RECENT_MESSAGES, make_app

_ENGINE = create_async_engine(
    DATABASE_URL.replace("://", "+asyncpg://"), pool_size=POOL, max_overflow=0, query_cache_size=10_000
)
_RUN = RunConfig(tracing_disabled=True)


@cache
def _session(name: str) -> SQLAlchemySession:
    """Each object defines its tables anew, so a fresh one for each request would compile every statement again."""
    settings = SessionSettings(limit=RECENT_MESSAGES)
    return SQLAlchemySession(name, engine=_ENGINE, session_settings=settings, ensure_ascii=False)


class OnAgents:
    def __init__(self) -> None:
        model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(http_client=DefaultAioHttpClient()))
        self._agent = Agent(name="Assistant", instructions=SYSTEM_PROMPT, model=model)

    async def append(self, session: str, messages: list[Any]) -> None:
        await _session(session).add_items(messages)

    async def turn(self, session: str, content: str) -> str:
        return (await Runner.run(self._agent, content, session=_session(session), run_config=_RUN)).final_output

    async def stream(self, session: str, content: str) -> AsyncIterator[str]:
        run = Runner.run_streamed(self._agent, content, session=_session(session), run_config=_RUN)
        async for event in run.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield event.data.delta


@asynccontextmanager
async def _open() -> AsyncIterator[OnAgents]:
    await SQLAlchemySession("tables", engine=_ENGINE, create_tables=True).get_items()
    yield OnAgents()


app = make_app(_open)
