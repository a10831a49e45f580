"""Awkward request bodies within the size limit, against a server whose memory is capped at 1 GB (Linux).

    python -m benchmarks.awkward_bodies [--only REGEX]

For each body it prints the server's CPU time and peak resident memory, and the longest wait of another client that
asks for /healthz all the while. The wait is also given in the server's CPU time, which other load does not inflate.
It fails if the server dies, answers 5xx or stalls the other client for more than half a second of CPU. The cap is
RLIMIT_DATA, which is stricter than a container's: it also counts memory that is reserved and never touched.
"""

import argparse
import asyncio
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from io import BytesIO
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import aiohttp
import orjson
import psutil

from tests.support.model import MODEL
from tests.support.processes import Replica

MIB = 2**20
MEMORY_CAP = 10**9
LONGEST_STALL = 0.5
WINDOW = 1_000_000
LARGE = 31 * MIB
LONGEST_TEXT = 8_000_000
KEY = "benchmark-key"

TURNS, APPEND, PREVIEW = (f"/v1/sessions/{{}}/{name}" for name in ("turns", "messages", "context"))
CHAT, RESPONSES, IMPORT, COUNT = "/v1/chat/completions", "/v1/responses", "/v1/import", "/v1/tokens/count"

Case = tuple[str, str, Callable[[], Any]]
"""A name, a path, and a function that makes the body: bytes, or a value to send as JSON."""


def user(content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}


def dialogue(count: int, text: str = "ok") -> list[dict[str, Any]]:
    return [{"role": ("user", "assistant")[at % 2], "content": f"{text} {at}"} for at in range(count | 1)]


def parts(count: int, kind: str = "text") -> list[dict[str, Any]]:
    return [{"type": kind, "text": "a"}] * count


def tools(schema: dict[str, Any], count: int = 1) -> list[dict[str, Any]]:
    return [{"type": "function", "function": {"name": f"f{at}", "parameters": schema}} for at in range(count)]


def fields(count: int) -> dict[str, Any]:
    return {"type": "object", "properties": {f"p{at}": {"type": "string"} for at in range(count)}}


def records(*messages: dict[str, Any]) -> bytes:
    return b'{"session":{}}\n' + b"".join(orjson.dumps({"message": each}) + b"\n" for each in messages)


def repeated(head: bytes, unit: bytes, size: int, end: bytes) -> bytes:
    return head + unit * (size // len(unit)) + end


def structures() -> Iterator[Case]:
    """Bodies with many values: past the limits, and just within them."""
    for size in (4, 31):
        for path, field in ((TURNS, b"content"), (CHAT, b"messages"), (RESPONSES, b"input"), (IMPORT, b"message")):
            empty = lambda size=size, field=field: repeated(b'{"%b":[' % field, b"{},", size * MIB, b"{}]}")  # noqa: E731
            yield f"{size} MiB of empty objects", path, empty
    yield "a million text parts", TURNS, lambda: {"content": parts(10**6)}
    yield "8 MiB of tiny messages", CHAT, lambda: {"messages": dialogue(210_000)}
    yield "29 MiB of tool schema", TURNS, lambda: {"content": "hi", "tools": tools({"description": "a b " * 7_500_000})}
    yield "brackets", TURNS, lambda: b"[" * LARGE
    yield "quotes", TURNS, lambda: b'"' * LARGE
    yield "half emoji", TURNS, lambda: repeated(b'{"content":"', rb"\ud83d", LARGE, b'"}')
    yield "backslashes, unclosed", TURNS, lambda: repeated(b'{"content":"', rb"\\", LARGE, b"")
    yield "49,000 unknown keys", "/v1/sessions", lambda: {f"k{at}": 0 for at in range(49_000)}
    for path, field in ((APPEND, "messages"), (CHAT, "messages"), (RESPONSES, "input"), ("/v1/conversations", "items")):
        yield "240,000 bad parts", path, lambda field=field: {field: [user([{}] * 240)] * 1000}
        kind = "text" if field == "messages" else "input_text"
        yield "160,000 good parts", path, lambda field=field, kind=kind: {field: [user(parts(160, kind))] * 1000}
    yield "160,000 good parts", TURNS, lambda: {"messages": [user(parts(160))] * 1000}
    yield "98,000 bad parts", IMPORT, lambda: records(user([{}] * 49_000) | {"tool_calls": [{}] * 49_000})
    for path, field in ((CHAT, "messages"), (RESPONSES, "input"), (COUNT, "messages")):
        yield "20,000 messages", path, lambda field=field: {field: dialogue(20_000, "A few words of talk. " * 10)}
        yield "49,000 tiny messages", path, lambda field=field: {field: dialogue(49_000)}
    yield "49,000 messages, none a reply", CHAT, lambda: {"messages": [user("a")] * 49_000}
    yield "49,000 instructions", CHAT, lambda: {"messages": [{"role": "system", "content": "a"}] * 49_000}
    yield "49,000 messages, unstored", RESPONSES, lambda: {"input": dialogue(49_000), "store": False}
    yield "1 MiB of tool fields", TURNS, lambda: {"content": "hi", "tools": tools(fields(37_000))}
    yield "13,000 tools", TURNS, lambda: {"content": "hi", "tools": tools({}, 13_000)}
    yield "4 MiB of blank lines", IMPORT, lambda: b"\n" * 4 * MIB
    yield "50,000 tiny messages", IMPORT, lambda: records(*dialogue(50_000))


def texts() -> Iterator[Case]:
    """The longest strings that are allowed, in each place that takes text."""
    kinds = {"words": "so we go ", "one letter": "a", "spaces": " ", "Chinese": "漢字", "commas": ",", "stops": ". "}

    def text(kind: str) -> str:
        # One emoji makes Python hold every character in four bytes.
        return "\N{GRINNING FACE}" + kinds[kind] * ((LONGEST_TEXT - 1) // len(kinds[kind]))

    for kind in kinds:
        yield f"{kind} as content", TURNS, lambda kind=kind: {"content": text(kind)}
        yield f"{kind} as history", APPEND, lambda kind=kind: {"messages": [user(text(kind))]}
    places: dict[str, tuple[str, Callable[[str], Any]]] = {
        "background": (TURNS, lambda text: {"content": "hi", "background": text}),
        "system": (PREVIEW, lambda text: {"content": "hi", "system": text}),
        "a parameter": (TURNS, lambda text: {"content": "hi", "stop": text}),
        "a name": (TURNS, lambda text: {"content": "hi", "name": text}),
        "a query": ("/v1/search", lambda text: {"query": text, "user": "ada"}),
        "resent history": (CHAT, lambda text: {"messages": [user(text), *dialogue(3)[1:]]}),
        "instructions": (RESPONSES, lambda text: {"input": "hi", "instructions": text}),
        "a record": (IMPORT, lambda text: records(user(text))),
    }
    for name, (path, place) in places.items():
        yield f"words as {name}", path, lambda place=place: place(text("words"))
    yield "31 MiB of text", APPEND, lambda: {"messages": [user(text("words") * 4)]}
    part, last = {"type": "text", "text": text("words")}, dialogue(3)[1:]
    for path in (APPEND, CHAT):
        yield "4 longest messages", path, lambda: {"messages": [*[user(part["text"])] * 4, *last]}
        yield "4 longest parts", path, lambda: {"messages": [user([part] * 4), *last]}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * LARGE}}
    yield "an image as content", TURNS, lambda: {"content": [image]}
    yield "an image as history", APPEND, lambda: {"messages": [user([image])]}


def take_peak_mib(pid: int) -> int:
    """The process's peak resident memory since the last call."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return int(peak) // 1024


async def measure(server: Replica, http: aiohttp.ClientSession, path: str, body: bytes) -> tuple[str, bool]:
    """The figures for one body, and whether they pass. They include the jobs that it causes, and the next turn."""
    process = psutil.Process(server.pid)
    async with http.post("/v1/sessions", json={"user": "ada"}) as made:
        session = (await made.json())["id"]
    await (await http.post(TURNS.format(session), json={"content": "Hello."})).read()
    take_peak_mib(server.pid)

    def cpu() -> float:
        return sum(process.cpu_times()[:2])

    async def send() -> tuple[int, float]:
        async with http.post(path.format(session), data=BytesIO(body)) as answer:
            await answer.read()
        spent = cpu() - began
        if path in (APPEND, TURNS) and answer.ok:
            await (await http.post(TURNS.format(session), json={"content": "And then?"})).read()
        while (await (await http.get("/admin/jobs")).json())["data"] and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        return answer.status, spent

    began, deadline, wait, stall = cpu(), time.monotonic() + 20, 0.0, 0.0
    sending = asyncio.create_task(send())
    while not sending.done():
        asked, cpu_before = time.perf_counter(), cpu()
        await (await http.get("/healthz")).read()
        wait, stall = max(wait, time.perf_counter() - asked), max(stall, cpu() - cpu_before)
        await asyncio.sleep(0.02)
    status, spent = await sending
    peak = take_peak_mib(server.pid)
    return f"{status} | {spent:.2f} | {peak} | {wait:.2f} | {stall:.2f}", status < 500 and stall <= LONGEST_STALL


async def main(only: str, model_url: str) -> bool:
    print("| body | route | MiB | status | CPU s | peak MiB | wait s | wait, CPU s |\n" + "| --- " * 8 + "|")
    passed = True
    with ExitStack() as stack:
        provider = {"openai_base_url": model_url, "model": MODEL, "context_window": WINDOW}
        server = None
        for name, path, make in (*structures(), *texts()):
            if not re.search(only, f"{name} {path}"):
                continue
            if server is None:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                server = stack.enter_context(Replica(folder / "log", data_dir=folder, admin_key=KEY, **provider))
                psutil.Process(server.pid).rlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
                await server.ready()
            body = body if isinstance(body := make(), bytes) else orjson.dumps(body)
            figures, good, clean = "the server died", False, False
            headers, patient = {"authorization": f"Bearer {KEY}"}, aiohttp.ClientTimeout()
            async with aiohttp.ClientSession(server.url, headers=headers, timeout=patient) as http:
                with suppress(aiohttp.ClientError):
                    figures, good = await measure(server, http, path, body)
                    clean = figures.startswith("4")
            print(f"| {name} | {path} | {len(body) / MIB:.1f} | {figures} |{'' if good else ' FAILED'}", flush=True)
            passed &= good
            if not good:
                print(*re.findall(r".*(?:Error|error).*", server.output)[:3], sep="\n", file=sys.stderr)
            if not clean:  # What was stored would weigh on the next body's figures.
                server.kill()
                server = None
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the bodies whose name or route matches")
    only = parser.parse_args().only
    with Popen([sys.executable, "-m", "tests.support.model", "--window", str(WINDOW)], stdout=PIPE, text=True) as model:
        try:
            sys.exit(not asyncio.run(main(only, model.stdout.readline().strip())))
        finally:
            model.kill()
