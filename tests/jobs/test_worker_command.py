"""`longtalk worker` as a real process."""

import pytest
from aiohttp import web

from tests.faults.scenes import session_owing_a_summary
from tests.support.model import MODEL, ScriptedModel
from tests.support.processes import Process


@pytest.mark.on("postgres")
async def test_it_sends_its_spans_and_ends_cleanly(start, store, tmp_path, monkeypatch):
    api, model, exported = await start(worker=False), ScriptedModel(), []

    async def collect(request):
        exported.append(await request.read())
        return web.Response()

    model.app.router.add_post("/v1/traces", collect)
    async with model:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", model.url.removesuffix("/v1"))
        with Process(tmp_path / "log", "worker", **store, openai_base_url=model.url, tracing=True) as worker:
            await worker.ready()
            await api.settled(await session_owing_a_summary(api))
            worker.terminate()
            assert await worker.ended() == 0
    assert (f"chat {MODEL}".encode() in b"".join(exported), b"parcel" in b"".join(exported)) == (True, False)
