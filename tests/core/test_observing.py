import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.model import MODEL, Failure, ScriptedModel
from tests.support.processes import Replica
from tests.support.service import ADMIN_KEY, Client


async def metrics(api):
    families = text_string_to_metric_families((await api.get("/metrics")).text)
    samples = (sample for family in families for sample in family.samples)
    return {(each.name.removeprefix("longtalk_"), *each.labels.values()): each.value for each in samples}


async def test_metrics_count_turns_tokens_hits_failures_and_the_backlog(start, model):
    api = await start(worker=False)
    answers = [await api.turn(await api.session(cache={"mode": "exact", "scope": "tenant"}), "Hours?") for _ in "12"]
    session = await api.session(context={"max_prompt_tokens": 300})
    await api.append(session, *["Some words to fill the budget."] * 100)
    model.say(Failure(500))
    await api.try_turn(session, "hi")
    read = await metrics(api)
    assert (read["turns_total",], read["cache_hits_total",], read["turn_failures_total", "UpstreamFailed"]) == (2, 1, 1)
    assert (read["turn_overhead_seconds_count",], read["upstream_seconds_count",]) == (2, 1)
    assert read["turn_tokens_total", "input"] == answers[0]["usage"]["prompt_tokens"]
    assert (read["jobs_owed", "summary"], read["job_lag_seconds", "summary"] > 0) == (1, True)


@pytest.mark.on("postgres")
async def test_several_processes_share_metrics_and_send_spans_without_text(store, tmp_path, monkeypatch):
    exported = []

    async def collect(request):
        exported.append(ExportTraceServiceRequest.FromString(await request.read()))
        return web.Response()

    model = ScriptedModel()
    model.app.router.add_post("/v1/traces", collect)
    async with model:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", model.url.removesuffix("/v1"))
        settings = store | {"openai_base_url": model.url, "model": MODEL, "admin_key": ADMIN_KEY, "tracing": True}
        with Replica(tmp_path / "log", "--workers", "2", **settings) as replica:
            await replica.ready()
            for _ in range(8):
                async with Client(replica.url) as api:
                    await api.turn(await api.session(), "zanzibar")
            async with Client(replica.url) as api:
                assert (await metrics(api))["turns_total",] == 8
            replica.terminate()
            await replica.ended()
    spans = [
        span for each in exported for of in each.resource_spans for scope in of.scope_spans for span in scope.spans
    ]
    calls = [span for span in spans if span.name == f"chat {MODEL}"]
    assert len(calls) == 8
    assert {"gen_ai.request.model", "gen_ai.usage.input_tokens"} <= {each.key for each in calls[0].attributes}
    assert calls[0].parent_span_id in {span.span_id for span in spans if span.name.endswith("/turns")}
    assert "zanzibar" not in str(exported)
