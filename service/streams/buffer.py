"""The events of one detached turn, kept in the process that runs it."""

import asyncio

MAX_BYTES = 2 * 2**20
"""Of one running turn: some 20,000 deltas. Past this the older half goes, and its readers wait for the stored reply."""
SEPARATOR = b"\n\n"


class EventBuffer:
    """Server-sent events, numbered from 0, that any number of readers follow at their own pace."""

    def __init__(self) -> None:
        self.count = 0
        self.nbytes = 0
        self.ended = False
        self._events: list[bytes] = []
        self._changed = asyncio.Event()

    def append(self, events: bytes, *, last: bool = False) -> None:
        if self.nbytes > MAX_BYTES and not last:
            del self._events[: (len(self._events) + 1) // 2]
            self.nbytes = sum(map(len, self._events))
        new = events.split(SEPARATOR)[:-1]
        self._events += new
        self.count += len(new)
        self.nbytes += len(events)
        self.ended = last
        self._changed.set()
        self._changed.clear()

    async def wait_for(self, position: int) -> None:
        """Until there is an event with this number, or there never will be."""
        while self.count <= position and not self.ended:
            await self._changed.wait()

    def read(self, position: int, limit: int | None = None) -> bytes | None:
        """The events from this number on. None if the first of them has been dropped."""
        start = position - (self.count - len(self._events))
        if start < 0:
            return None
        return SEPARATOR.join((*self._events[start : None if limit is None else start + limit], b""))
