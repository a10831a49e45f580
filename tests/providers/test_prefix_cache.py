"""Cache markers, and what cache reads and writes cost."""

import pytest

from benchmarks.prefix_cache import converse
from service.conversation.prompt_parts import join_parts
from service.conversation.replies import Call
from tests.providers.calls import assistant, user
from tests.providers.test_adapters import TOOLS, results
from tests.support.hosted.stand_in import Says

pytestmark = pytest.mark.on("embedded")


async def test_most_input_is_read_from_the_cache_despite_a_changing_background(serve, hosted):
    totals = await converse(await serve(), hosted, turns=30, reply_tokens=300)
    assert hosted.read_share > 0.8
    assert totals["spent"]["cost"] == pytest.approx(hosted.bill)
    assert (totals["spent"]["cached_tokens"], totals["spent"]["cache_write_tokens"]) == (
        hosted.tokens["read"],
        hosted.tokens["written"],
    )
    assert not hosted.refusals


@pytest.mark.parametrize("background", [None, "It is Monday."])
async def test_a_long_tool_loop_and_the_turn_after_it_read_what_came_before(serve, hosted, background):
    api = await serve(model=hosted.model)
    session = await api.session(system="Be brief. " * 400)
    await api.append(session, "Hello " * 300, "Hi.")
    hosted.say(*[Says("Next.", [("weather", "{}")], thinking="Hm.")] * 12)
    answer = await api.turn(session, "Look everywhere.", tools=TOOLS, background=background)
    for step in range(12):
        before = answer["usage"]["prompt_tokens"]
        answer = await api.turn(session, messages=results(answer, "Sunny. " * 20), tools=TOOLS, background=background)
        assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] >= before - (2 if step else 60)
    answer = await api.turn(session, "Thanks.", tools=TOOLS, background=background)
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] > 1500


async def test_longtalks_own_calls_write_nothing(serve, hosted):
    model = await (await serve()).services.models.get(hosted.model)
    await model.complete(Call([user("word " * 3000)], 3000))
    assert (hosted.tokens["written"], hosted.tokens["fresh"] > 3000) == (0, True)


@pytest.mark.parametrize(
    ("kind", "name", "sent"),
    [
        ("openrouter", "anthropic/claude-sonnet-5.6", {"cache_control"}),
        ("openai", "gpt-6-luna", {"prompt_cache_breakpoint", "prompt_cache_options", "prompt_cache_key"}),
        ("openai", "gpt-5.4-mini", {"prompt_cache_key"}),
        ("generic", "gpt-6-luna", set()),
        ("generic", "claude-sonnet-5-6", set()),
    ],
)
async def test_chat_completions_gets_only_the_hints_that_its_provider_takes(provider, connect, kind, name, sent):
    table = {"only": {"base_url": provider.url, "kind": kind, "api": "chat"}}
    model = await connect(openai_base_url=None, providers=table, context_window=8192).get(name)
    system = {"role": "system", "content": "Be brief."}
    parts = {"system": [system], "recent": [user("A"), assistant("B")], "background": [user("C")], "new": [user("D")]}
    messages, ends = join_parts(parts)
    await model.complete(Call(messages, 30, part_ends=ends, conversation="sess_1"))
    hints = ("cache_control", "prompt_cache_breakpoint", "prompt_cache_options", "prompt_cache_key", "longtalk")
    assert {hint for hint in hints if hint in str(provider.requests)} == sent
    assert provider.requests[0]["messages"][-2:] == [user("C"), user("D")]
