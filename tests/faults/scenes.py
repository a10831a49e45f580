"""Steps that several fault tests share."""

from contextlib import asynccontextmanager

SMALL = {"max_prompt_tokens": 400}
LONG_TALK = [f"Message {number} is about parcel {number} and the long way that it has come." for number in range(40)]


async def contents(api, session):
    return [message["content"] for message in await api.messages(session)]


async def session_owing_a_summary(api):
    session = await api.session(context=SMALL)
    await api.append(session, *LONG_TALK)
    return session


@asynccontextmanager
async def open_stream(api, session, content, **options):
    """Entered once the first words have arrived. Gives the lines that follow."""
    body = {"content": content, "stream": True}
    async with api.stream("POST", f"/v1/sessions/{session}/turns", json=body, **options) as response:
        lines = response.aiter_lines()
        assert await anext(lines) == "event: delta"
        yield lines
