"""One long conversation, kept in each of the ways that Longtalk's surfaces offer."""

from abc import ABC, abstractmethod
from typing import Any

from benchmarks.speed.client import Reply
from benchmarks.speed.plan import BUDGET, SYSTEM_PROMPT, strategy_of
from benchmarks.speed.provider import MODEL
from benchmarks.speed.systems import Longtalk, batches
from benchmarks.speed.text import Message, Writer

CHAT = {"model": MODEL, "longtalk": {"context": {"max_prompt_tokens": BUDGET}}}
RESPONSE = CHAT | {"instructions": SYSTEM_PROMPT}


class Talk(ABC):
    def __init__(self, longtalk: Longtalk) -> None:
        self._longtalk = longtalk
        self._client = longtalk.client
        self.past: list[str] = []
        self.id = ""

    @abstractmethod
    async def fill(self, writer: Writer, messages: int) -> None: ...

    @abstractmethod
    async def say(self, content: str) -> Reply: ...

    async def prepare(self, case: str) -> None:  # noqa: B027 (only a session serves several cases)
        pass


class InSession(Talk):
    async def fill(self, writer: Writer, messages: int) -> None:
        self.id = await self._longtalk.open_session(writer, messages)
        self.past = self._longtalk.pasts[self.id]

    async def prepare(self, case: str) -> None:
        self._as_chat = case == "chat"
        await self._client.send("PATCH", f"/v1/sessions/{self.id}", {"context": {"strategy": strategy_of(case)}})

    async def say(self, content: str) -> Reply:
        if not self._as_chat:
            return await self._longtalk.turn(self.id, content)
        body = {"model": MODEL, "messages": [_user(content)]}
        return await self._client.send("POST", "/v1/chat/completions", body, {"x-session-id": self.id})


class InConversation(Talk):
    async def fill(self, writer: Writer, messages: int) -> None:
        self.id = (await self._client.call("POST", "/v1/conversations", {"longtalk": CHAT["longtalk"]}))["id"]
        for batch in batches(writer, messages, self.past):
            await self._client.send("POST", f"/v1/conversations/{self.id}/items", {"items": batch})

    async def say(self, content: str) -> Reply:
        return await self._client.send("POST", "/v1/responses", RESPONSE | {"conversation": self.id, "input": content})


class Chained(Talk):
    async def fill(self, writer: Writer, messages: int) -> None:
        for batch in batches(writer, messages, self.past):
            await self._respond(batch[:-1])

    async def say(self, content: str) -> Reply:
        return await self._respond(content)

    async def _respond(self, said: Any) -> Reply:
        body = RESPONSE | {"previous_response_id": self.id or None, "input": said}
        reply = await self._client.send("POST", "/v1/responses", body)
        self.id = reply.json()["id"]
        return reply


class Resent(Talk):
    async def fill(self, writer: Writer, messages: int) -> None:
        self._messages = [{"role": "system", "content": SYSTEM_PROMPT}]
        for batch in batches(writer, messages, self.past):
            self._messages += batch
        await self.say(writer.text())

    async def say(self, content: str) -> Reply:
        self._messages.append(_user(content))
        reply = await self._client.send("POST", "/v1/chat/completions", CHAT | {"messages": self._messages})
        self._messages.append({"role": "assistant", "content": reply.json()["choices"][0]["message"]["content"]})
        return reply


def talk_for(case: str) -> type[Talk]:
    others: dict[str, type[Talk]] = {"conversation": InConversation, "previous": Chained, "resent": Resent}
    return others.get(case, InSession)


def _user(content: str) -> Message:
    return {"role": "user", "content": content}
