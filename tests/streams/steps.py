"""Steps that the tests of detached turns share."""

import asyncio
import json
from contextlib import asynccontextmanager
from typing import NamedTuple

from tests.support.model import Answer

WORDS = "One two three four five six."
SO_FAR = "One two"


class Event(NamedTuple):
    name: str
    data: dict
    id: str | None


def held_reply(model):
    """Script a reply that stops after `SO_FAR` until the event that this returns is set."""
    model.say(Answer(WORDS, gate=(gate := asyncio.Event()), hold_after=2))
    return gate


@asynccontextmanager
async def events_of(api, method, path, **options):
    async def events():
        fields = {}
        async for line in response.aiter_lines():
            if line and not line.startswith(":"):
                fields.update([line.split(": ", 1)])
            elif fields:
                yield Event(fields["event"], json.loads(fields["data"]), fields.get("id"))
                fields = {}

    async with api.stream(method, path, **options) as response:
        assert response.status_code == 200, await response.aread()
        yield events()


def detach(api, session, content="Count.", **options):
    body = {"content": content, "stream": True, "detach": True}
    return events_of(api, "POST", f"/v1/sessions/{session}/turns", json=body, **options)


def resume(api, session, after=None):
    headers = {"last-event-id": after.id} if after else {}
    return events_of(api, "GET", f"/v1/sessions/{session}/stream", headers=headers)


async def begun(api, session, **options):
    """Start a detached turn, and drop the connection after two events, which this gives."""
    async with detach(api, session, **options) as events:
        return [await anext(events), await anext(events)]


async def rest(events):
    return [event async for event in events]


async def whole(stream):
    async with stream as events:
        return await rest(events)


def text(events):
    return "".join(event.data.get("content", "") for event in events if event.name == "delta")
