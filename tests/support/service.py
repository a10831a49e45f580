"""Longtalk behind real HTTP in the test's own event loop, and a client for it."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, nullcontext

import httpx2
import uvicorn

from service.app import create_app

ADMIN_KEY = "test-admin-key"


class Client(httpx2.AsyncClient):
    """An HTTP client with short words for the common calls, each of which asserts success."""

    def __init__(self, url, key=ADMIN_KEY):
        super().__init__(
            base_url=url, headers={"authorization": f"Bearer {key}"}, timeout=60, trust_env=False, verify=False
        )
        self.url, self.key = url, key

    async def ok(self, method, path, body=None, **options):
        response = await self.request(method, path, json=body, **options)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json()

    async def session(self, **body):
        return (await self.ok("POST", "/v1/sessions", body))["id"]

    async def turn(self, session, content=None, **body):
        return await self.ok("POST", f"/v1/sessions/{session}/turns", _with_content(content, body))

    async def try_turn(self, session, content=None, headers=None, **body):
        return await self.post(f"/v1/sessions/{session}/turns", json=_with_content(content, body), headers=headers)

    async def stream_turn(self, session, content=None, headers=None, **body):
        """All the events, as (name, data)."""
        response = await self.try_turn(session, content, headers, stream=True, **body)
        assert response.is_success, response.text
        events = [dict(line.split(": ", 1) for line in event.split("\n")) for event in response.text.split("\n\n")[:-1]]
        return [(event["event"], json.loads(event["data"])) for event in events]

    async def context(self, session, content=None, **body):
        return await self.ok("POST", f"/v1/sessions/{session}/context", _with_content(content, body))

    async def append(self, session, *messages):
        """Bare strings take turns as the user and the assistant."""
        shaped = [
            {"role": ("user", "assistant")[place % 2], "content": message} if isinstance(message, str) else message
            for place, message in enumerate(messages)
        ]
        stored = []
        for start in range(0, len(shaped), 1000):
            body = {"messages": shaped[start : start + 1000]}
            stored += (await self.ok("POST", f"/v1/sessions/{session}/messages", body))["data"]
        return stored

    async def messages(self, session):
        found, params = [], {"limit": 1000}
        while True:
            page = await self.ok("GET", f"/v1/sessions/{session}/messages", params=params)
            found += page["data"]
            if not page["has_more"]:
                return found
            params["after"] = page["last_id"]

    async def summary(self, session):
        return await self.ok("GET", f"/admin/sessions/{session}/summary")

    async def settled(self, session):
        """The summary, once no background work is owed."""

        async def done():
            summary = await self.summary(session)
            return not summary["pending"] and summary

        return await eventually(done)

    async def for_tenant(self, tenant, **limits):
        """A client with a new key of that tenant. Close it with `async with`."""
        return Client(self.url, (await self.ok("POST", "/admin/keys", {"tenant": tenant, **limits}))["key"])


def _with_content(content, body):
    return body if content is None else {"content": content, **body}


async def eventually(check, seconds=40):
    """The first true value of `check`, which may be async."""
    async with asyncio.timeout(seconds):
        while True:
            value = check()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.01)


class Server(uvicorn.Server):
    def capture_signals(self):
        return nullcontext()


@asynccontextmanager
async def running(settings, *, worker=True):
    """A client, whose `services` are those of the server."""
    config = uvicorn.Config(
        create_app(settings, worker=worker), log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=1
    )
    server = Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        await eventually(lambda: server.started or serving.done())
        assert server.started, "The service did not start."
        try:
            async with Client(url) as client:
                client.services = server.lifespan.state["services"]
                client.running = server.lifespan.state["running"]
                yield client
        finally:
            server.should_exit = True
            await serving
