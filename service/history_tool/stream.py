"""Makes one stream for the client out of a turn's several calls to the model."""

from collections.abc import Awaitable, Callable
from typing import Any

from service.conversation.reasoning import REASONING_TEXT_FIELDS
from service.conversation.replies import Chunk
from service.history_tool.tool import TOOL_NAME, name_of_tool

TEXT_FIELDS = ("content", *REASONING_TEXT_FIELDS)
"""What the model writes in each round is joined, with `SEPARATOR` between."""
SEPARATOR = "\n\n"


class JoinedStream:
    """Passes chunks on without the calls to the history tool."""

    def __init__(self, send: Callable[[list[Chunk]], Awaitable[None]]) -> None:
        self._send = send
        self.has_spoken = False
        self._written: set[str] = set()
        self.next_round()

    def next_round(self) -> None:
        self._continued = set(self._written)
        """The fields that have text from an earlier round and none yet from this one."""
        self._unnamed: dict[int, list[dict[str, Any]]] = {}
        self._indexes: dict[int, int | None] = {}
        """The client's index for each of the provider's calls; None for a lookup."""

    async def send(self, chunks: list[Chunk]) -> None:
        passed = [Chunk(delta, chunk.logprobs) for chunk in chunks if (delta := self._for_client(chunk.delta))]
        if passed:
            if not self.has_spoken:
                passed[0].delta = {"role": "assistant"} | passed[0].delta
            self.has_spoken = True
            await self._send(passed)

    def _for_client(self, delta: dict[str, Any]) -> dict[str, Any]:
        passed = {field: value for field, value in delta.items() if value and field not in ("role", "tool_calls")}
        for field in passed.keys() & TEXT_FIELDS:
            self._written.add(field)
            if field in self._continued:
                self._continued.remove(field)
                passed[field] = SEPARATOR + passed[field]
        if calls := [each for fragment in delta.get("tool_calls") or () for each in self._clients_fragments(fragment)]:
            passed["tool_calls"] = calls
        return passed

    def _clients_fragments(self, fragment: dict[str, Any]) -> list[dict[str, Any]]:
        """A call's fragments wait until one of them names its tool."""
        index = fragment.get("index", 0)
        fragments = [*self._unnamed.pop(index, ()), fragment]
        if index not in self._indexes:
            if not (name := name_of_tool(fragment)):
                self._unnamed[index] = fragments
                return []
            passed_on = sum(each is not None for each in self._indexes.values())
            self._indexes[index] = None if name == TOOL_NAME else passed_on
        return [] if self._indexes[index] is None else [each | {"index": self._indexes[index]} for each in fragments]
