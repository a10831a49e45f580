import asyncio

import pytest
from aiohttp import web

from service.conversation.errors import InvalidRequest, Misconfigured, RateLimited, UpstreamFailed, UpstreamTimeout
from tests.providers.calls import assistant, call_for, delta, events, plain, serving, streamed, user
from tests.support.model import Answer, Failure, tool_call

both_ways = pytest.mark.parametrize("ask", [plain, streamed])
KEY = "key-of-the-operator"
LOOP = Failure(508, {"error": {"message": "OPENAI_BASE_URL points at Longtalk.", "code": "upstream_is_longtalk"}})


@both_ways
@pytest.mark.parametrize(
    ("failure", "error", "words"),
    [
        (Failure(401, f"Incorrect API key: {KEY}"), UpstreamFailed, "provider key.*OPENAI_API_KEY"),
        (Failure(403), UpstreamFailed, "provider key"),
        (Failure(402, "Insufficient Balance"), UpstreamFailed, "Insufficient Balance"),
        (Failure(400, f"Bad temperature for {KEY} or sk-abcdefghijkl"), InvalidRequest, r"for \[key\] or \[key\]"),
        (Failure(404, "The model x does not exist"), InvalidRequest, "does not exist"),
        (Failure(404, b"<html>Not found</html>"), Misconfigured, "/v1"),
        (Failure(422, {"detail": [{"msg": "Bad field", "input": "secret"}]}), InvalidRequest, "Bad field"),
        (Failure(429, "Slow down"), RateLimited, "Slow down"),
        (Failure(500, b"\xff\xfe"), UpstreamFailed, "500"),
        (Failure(307, headers={"location": "/elsewhere"}), UpstreamFailed, "307"),
        (LOOP, Misconfigured, "points at Longtalk"),
        (b"<html>Welcome</html>\n", UpstreamFailed, "not in the shape"),
        (b'{"error": {"message": "Overloaded"}}', UpstreamFailed, "Overloaded"),
        (b"", UpstreamFailed, "provider"),
        (Answer("one two", cut_after=1), UpstreamFailed, "broke off"),
    ],
)
async def test_a_failure_is_explained_once_and_without_secrets(provider, connect, ask, failure, error, words):
    model = await connect(openai_api_key=KEY, context_window=8192).get("home-made")
    provider.say(failure)
    with pytest.raises(error, match=words) as caught:
        await ask(model, call_for(model))
    assert not isinstance(caught.value, UpstreamTimeout)
    assert KEY not in caught.value.message
    assert "secret" not in caught.value.message
    assert len(provider.requests) == 1
    assert (await ask(model, call_for(model))).message == assistant("Okay.")


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("soon", 1)])
async def test_the_providers_wait_is_passed_on(provider, chat, header, seconds):
    provider.say(Failure(429, headers={"retry-after": header}))
    with pytest.raises(RateLimited) as caught:
        await plain(chat, call_for(chat))
    assert caught.value.retry_after == seconds


@pytest.mark.parametrize(
    "ending",
    [
        b"",
        events(delta("stop")) + b"noise\n",
        b"data: [DONE]\n\n",
        b"data: {broken\n\n",
        events({"error": {"message": "Died"}}),
        events(delta("error")),
    ],
)
async def test_a_stream_that_goes_wrong_after_200_fails(provider, chat, ending):
    provider.say(events(delta(content="Half")) + ending)
    with pytest.raises(UpstreamFailed):
        await streamed(chat, call_for(chat))


@both_ways
@pytest.mark.parametrize("hold_after", [None, 1])
async def test_silence_times_out(provider, connect, ask, hold_after):
    model = await connect(upstream_timeout_seconds=0.1, upstream_silence_seconds=0.1).get("gpt-4o-mini")
    provider.say(Answer("one two", gate=asyncio.Event(), hold_after=hold_after))
    with pytest.raises(UpstreamTimeout, match=r"0\.1 seconds"):
        await ask(model, call_for(model))


@both_ways
async def test_keep_alives_alone_time_out(connect, ask):
    async def stuck(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b": keep-alive\n\n")
            await asyncio.sleep(0.01)

    async with serving({"/v1/chat/completions": stuck}) as url:
        models = connect(openai_base_url=url, upstream_timeout_seconds=0.2, upstream_silence_seconds=0.2)
        model = await models.get("gpt-4o-mini")
        with pytest.raises(UpstreamTimeout):
            await ask(model, call_for(model))


@both_ways
async def test_a_provider_that_is_down_is_named_and_a_known_model_still_loads(connect, ask):
    async with serving({}) as url:
        models = connect(openai_base_url=url)
    model = await models.get("gpt-4o-mini")
    with pytest.raises(UpstreamFailed, match=r"cannot be reached.*OPENAI_BASE_URL") as caught:
        await ask(model, call_for(model))
    assert not isinstance(caught.value, UpstreamTimeout)


async def test_connections_are_kept_and_a_stale_one_is_tried_again_once(connect):
    connections, hang_ups = [], []

    async def answer(request):
        connections.append(request.transport)
        if hang_ups and hang_ups.pop():
            request.transport.close()
        response = web.Response(body=events(delta("stop", content="Hi")) + b"data: [DONE]\n\n")
        response.enable_compression()
        return response

    async with serving({"/v1/chat/completions": answer}) as url:
        model = await connect(openai_base_url=url).get("gpt-4o-mini")
        await streamed(model, call_for(model))
        hang_ups.append(True)
        assert (await streamed(model, call_for(model))).message == assistant("Hi")
        assert connections[0] is connections[1] is not connections[2]
        hang_ups += [True] * 3
        with pytest.raises(UpstreamFailed, match="broke off"):
            await streamed(model, call_for(model))
        assert len(connections) == 5


@pytest.mark.parametrize(
    "ask", [lambda models: models.name(None), lambda models: models.get("gpt-4o-mini"), lambda models: models.names()]
)
async def test_being_its_own_upstream_shows_in_the_model_list_too(provider, connect, ask):
    provider.listed = LOOP
    with pytest.raises(Misconfigured, match="points at Longtalk"):
        await ask(connect())


@both_ways
async def test_a_strict_template_is_learnt_from_its_refusal(provider, chat, ask):
    provider.say(Failure(500, "Conversation roles must alternate user/assistant/user/assistant/..."))
    await ask(chat, call_for(chat, [user("Summary"), user("Question")]))
    assert provider.requests[1]["messages"] == [user("Summary\n\nQuestion")]


async def test_an_error_that_quotes_a_calls_arguments_is_withheld(provider, chat):
    called = assistant(None, tool_calls=[tool_call("pay", {"card": "4000 0566 5566 5556, Ada Lovelace"}, "c1")])
    provider.say(Failure(400, "Cannot render 4000 0566 5566 5556, Ada Lovelace"))
    with pytest.raises(InvalidRequest, match="is withheld") as refused:
        await chat.complete(
            call_for(chat, [user("Pay."), called, {"role": "tool", "tool_call_id": "c1", "content": "."}])
        )
    assert "4000" not in refused.value.message
