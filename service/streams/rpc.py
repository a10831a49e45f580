"""Calls from one Longtalk process to another. Each process pops its messages from a Redis list of its own.

A message is in Redis only until it is read, which takes a millisecond, or for `INBOX_SECONDS` if its reader has died.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from itertools import count
from typing import Any

import orjson
from cachetools import TTLCache

from service.concurrency.timeouts import wait_for_peer
from service.conversation.errors import Unavailable
from service.storage.redis_client import RedisClient

INBOX_SECONDS = 5
"""How long a message may wait to be read. It is well above the skew between the hosts' clocks."""

Method = Callable[..., Awaitable[Any]]
"""It takes and gives JSON values."""


class NoAnswer(Unavailable):
    """The other process, or Redis, is down or slow."""

    code = "replica_unreachable"

    def __init__(self) -> None:
        super().__init__("The replica that runs this turn cannot be reached, or Redis is down. Try again shortly.")


class Rpc:
    def __init__(self, redis_client: RedisClient, process_id: str, *methods: Method) -> None:
        self._redis = redis_client
        self._process_id = process_id
        self._methods = {method.__name__: method for method in methods}
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._outbox: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._heard: TTLCache[str, bool] = TTLCache(maxsize=10_000, ttl=INBOX_SECONDS)
        self._tasks: set[asyncio.Task[None]] = set()

    async def call(self, process_id: str, method: Method, seconds: float, *arguments: Any) -> Any:
        """Run `method` in that process, which may be this one. Raises `NoAnswer` after `seconds`."""
        if process_id == self._process_id:
            return await method(*arguments)
        number = next(self._numbers)
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        message = {"from": self._process_id, "at": time.time(), "method": method.__name__, "arguments": arguments}
        self._post(process_id, message | {"call": number})
        try:
            return await wait_for_peer(seconds, answer)
        except TimeoutError:
            raise NoAnswer from None
        finally:
            del self._waiting[number]

    def has_heard_from(self, process_id: str) -> bool:
        """Lately, though perhaps too late for its call. It tells a process that is overloaded from one that is dead."""
        return process_id in self._heard

    async def serve(self) -> None:
        """Answer calls, and receive answers, until cancelled."""
        try:
            while True:
                for message in orjson.loads(await self._redis.pop(self._inbox(self._process_id))):
                    self._heard[message["from"]] = True
                    if "call" not in message:
                        if (answer := self._waiting.get(message["answers"])) and not answer.done():
                            answer.set_result(message["result"])
                    elif message["at"] > time.time() - INBOX_SECONDS:  # A cancel that is late could hit the next turn.
                        self._spawn(self._answer(message))
        finally:
            for task in self._tasks:
                task.cancel()

    async def _answer(self, message: dict[str, Any]) -> None:
        result = await self._methods[message["method"]](*message["arguments"])
        self._post(message["from"], {"from": self._process_id, "answers": message["call"], "result": result})

    def _post(self, process_id: str, message: dict[str, Any]) -> None:
        """Messages that pile up while one batch is being sent go together, so their cost falls as load rises."""
        if process_id not in self._outbox:
            self._spawn(self._send(process_id))
        self._outbox[process_id].append(message)

    async def _send(self, process_id: str) -> None:
        while batch := self._outbox[process_id]:
            self._outbox[process_id] = []
            if not await self._redis.push(self._inbox(process_id), orjson.dumps(batch), INBOX_SECONDS):
                for message in batch:
                    if (answer := self._waiting.get(message.get("call", -1))) and not answer.done():
                        answer.set_exception(NoAnswer())
        del self._outbox[process_id]

    def _inbox(self, process_id: str) -> str:
        return self._redis.key(process_id, "inbox")

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
