"""The load generator's HTTP client. It shares the cores with what it measures, so it does the least that works."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import orjson

REQUEST_SECONDS = 900
_REUSE_SECONDS = 30
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_TOKEN = re.compile(rb'"content": ?"[^"]')

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Failed(Exception):
    """A system refused a request or failed a check, so its figures would mean nothing."""


class Refused(Failed):
    """A 4xx."""


@dataclass(frozen=True, slots=True)
class Reply:
    body: bytes
    seconds: float
    first_token_seconds: float

    def json(self) -> Any:
        return orjson.loads(self.body)


class Client:
    """Keep-alive connections to one port on loopback: as many as there are requests under way."""

    def __init__(self, port: int, key: str = "") -> None:
        self.port = port
        self.key = key
        self._idle: list[tuple[_Connection, float]] = []

    async def call(self, method: str, path: str, body: Any = None) -> Any:
        return (await self.send(method, path, body)).json()

    async def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        on_first_token: Callable[[], object] | None = None,
    ) -> Reply:
        """`body` is bytes, or a value to send as JSON. The clock starts once it is encoded."""
        data = body if isinstance(body, bytes) else b"" if body is None else orjson.dumps(body)
        more = "".join(f"{name}: {value}\r\n" for name, value in (headers or {}).items())
        request = (
            f"{method} {path} HTTP/1.1\r\nhost: 127.0.0.1:{self.port}\r\nauthorization: Bearer {self.key}\r\n"
            f"content-type: application/json\r\ncontent-length: {len(data)}\r\n{more}\r\n"
        ).encode() + data
        reader, writer = connection = await self._connect()
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                began = time.perf_counter()
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                if length := _LENGTH.search(head):
                    answer, first = await reader.readexactly(int(length[1])), None
                else:
                    answer, first = await _read_chunks(reader, on_first_token)
                ended = time.perf_counter()
        except BaseException:
            writer.close()
            raise
        if not head.startswith(b"HTTP/1.1 2"):
            writer.close()
            kind = Refused if head.startswith(b"HTTP/1.1 4") else Failed
            raise kind(f"{method} {path} answered {head[9:12].decode()}: {answer[:300].decode(errors='replace')}")
        self._idle.append((connection, ended))
        return Reply(answer, ended - began, (first or ended) - began)

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0][1].close()

    async def _connect(self) -> _Connection:
        if self._idle and time.perf_counter() - self._idle[-1][1] < _REUSE_SECONDS:
            return self._idle.pop()[0]
        self.close()
        return await asyncio.open_connection("127.0.0.1", self.port)


async def _read_chunks(
    reader: asyncio.StreamReader, on_first_token: Callable[[], object] | None
) -> tuple[bytes, float | None]:
    parts, first = [], None
    while size := int(await reader.readuntil(), 16):
        parts.append((await reader.readexactly(size + 2))[:-2])
        if first is None and _TOKEN.search(parts[-1]):
            first = time.perf_counter()
            if on_first_token:
                on_first_token()
    await reader.readline()
    return b"".join(parts), first
