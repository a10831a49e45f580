import asyncio
import socket

import orjson
import pytest

from tests.support.service import eventually


@pytest.mark.on("embedded")
async def test_a_client_that_stops_reading_loses_its_session_to_the_next(start, model):
    api = await start(stalled_client_seconds=0.3, worker=False)
    session = await api.session()
    # Only what outgrows the sockets' buffers is ever held up.
    words = orjson.dumps({"choices": [{"index": 0, "delta": {"content": "Hi", "padding": "x" * 100_000}}]})
    model.say(b"data: %b\n\n" % words * 100)
    body = orjson.dumps({"content": "Go on and on.", "stream": True})
    head = f"POST /v1/sessions/{session}/turns HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {api.key}\r\n"
    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.setblocking(False)
        loop = asyncio.get_running_loop()
        await loop.sock_connect(deaf, ("127.0.0.1", api.base_url.port))
        await loop.sock_sendall(deaf, f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        await eventually(lambda: model.requests)
        await api.append(session, "Is anyone there?")
    assert [message["status"] for message in await api.messages(session)] == ["complete", "incomplete", "complete"]
