"""OpenTelemetry spans for model calls, in the GenAI conventions. They hold no message text."""

from collections.abc import Awaitable, Callable

from opentelemetry import trace

from service.conversation.replies import Reply
from service.providers.model import Model

_tracer = trace.get_tracer("longtalk")


async def traced(model: Model, session_id: str, call: Callable[[], Awaitable[Reply]]) -> Reply:
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return await call()
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": model.provider_kind,
        "gen_ai.request.model": model.name,
        "gen_ai.conversation.id": session_id,
    }
    with _tracer.start_as_current_span(
        f"chat {model.name}",
        kind=trace.SpanKind.CLIENT,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            reply = await call()
        except Exception as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(trace.StatusCode.ERROR)
            raise
        span.set_attribute("gen_ai.response.finish_reasons", [reply.finish_reason])
        span.set_attribute("gen_ai.usage.input_tokens", reply.usage.prompt_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", reply.usage.completion_tokens)
        return reply
