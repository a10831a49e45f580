"""A LangChain agent with SummarizationMiddleware and the Postgres saver, tuned: one checkpoint a turn, on aiohttp."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import convert_to_openai_messages
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from openai import DefaultAioHttpClient
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.speed.plan import SYSTEM_PROMPT
from benchmarks.speed.servers.routes import BUDGET, DATABASE_URL, MODEL, POOL, make_app

_SUMMARY_PROMPT = "Summarise this conversation in at most 600 tokens.\n\n{messages}"


class OnLangChain:
    def __init__(self, saver: AsyncPostgresSaver) -> None:
        self._model = ChatOpenAI(model=MODEL, http_async_client=DefaultAioHttpClient(), use_responses_api=False)
        self._saver = saver
        self._agent = self._new_agent(SYSTEM_PROMPT, [])
        self._with_tools: dict[tuple[str, ...], Any] = {}

    def _new_agent(self, system: str, tools: list[Any], **keeping: Any) -> Any:
        summaries = SummarizationMiddleware(
            self._model, trigger=("tokens", BUDGET), summary_prompt=_SUMMARY_PROMPT, **keeping
        )
        return create_agent(self._model, tools, system_prompt=system, middleware=[summaries], checkpointer=self._saver)

    async def append(self, session: str, messages: list[Any]) -> None:
        await self._agent.aupdate_state(_thread(session), {"messages": messages}, as_node="model")

    async def turn(self, session: str, content: str) -> str:
        state = await self._agent.ainvoke({"messages": [("user", content)]}, _thread(session), durability="exit")
        return state["messages"][-1].content

    async def step(self, session: str, system: str, messages: list[Any], tools: list[Any]) -> dict[str, Any]:
        """Tools given as schemas add no node to the graph, so it ends after the model, with no interrupt to pay for."""
        key = (system, *(tool["function"]["name"] for tool in tools))
        if key not in self._with_tools:
            # The default keeps 20 messages, which in a tool loop can be over the budget, and so summarise at each step.
            self._with_tools[key] = self._new_agent(system, tools, keep=("tokens", BUDGET // 3))
        state = await self._with_tools[key].ainvoke({"messages": messages}, _thread(session), durability="exit")
        return convert_to_openai_messages(state["messages"][-1])

    async def stream(self, session: str, content: str) -> AsyncIterator[str]:
        said = {"messages": [("user", content)]}
        async for chunk, about in self._agent.astream(
            said, _thread(session), stream_mode="messages", durability="exit"
        ):
            if chunk.content and about["langgraph_node"] == "model":
                yield chunk.content


def _thread(session: str) -> Any:
    return {"configurable": {"thread_id": session}}


@asynccontextmanager
async def _open() -> AsyncIterator[OnLangChain]:
    connect = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(DATABASE_URL, min_size=POOL, kwargs=connect, open=False) as pool:
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield OnLangChain(saver)


app = make_app(_open)
