"""Each part of the speed benchmarks at a tiny size, without the peers. The parts fail on their own checks."""

import json
import re
from dataclasses import replace
from statistics import mean

import pytest

from benchmarks.speed.client import Failed
from benchmarks.speed.lab import open_lab
from benchmarks.speed.load import checking_stored
from benchmarks.speed.parts import agent, detached, flat, footprint, history, overheads, peers, routes, streams
from benchmarks.speed.plan import Plan, describe
from benchmarks.speed.text import MESSAGE_TOKENS, Writer
from service.tokens.vocabulary import O200K
from tests.support.model import tool_call

TINY = Plan(rounds=1, sessions=2, turns=2, lengths=(20,), chunks=10, streams=20, hold=0.1, soak=8, stored=(400,))


@pytest.fixture(scope="module")
def servers():
    with open_lab(TINY) as lab:
        yield lab


@pytest.fixture
async def lab_with(servers):
    yield lambda **choices: replace(servers, plan=replace(TINY, **choices))
    servers.provider.close()  # Its connections belong to this test's event loop.


def rows(capsys, first_cell):
    """The other cells of each printed row that starts so."""
    lines = (line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines())
    return [cells[1:] for cells in lines if re.fullmatch(first_cell, cells[0])]


@pytest.mark.parametrize("language", ["en", "zh"])
def test_text_is_seeded_and_about_forty_tokens_a_message(language):
    dialogue = Writer(language, seed=7).dialogue(200)
    assert dialogue == Writer(language, seed=7).dialogue(200)
    assert mean(O200K.count_piece(each["content"]) for each in dialogue) == pytest.approx(MESSAGE_TOKENS, rel=0.1)


async def test_peers_shows_that_longtalk_recalls(lab_with, capsys):
    await peers.run(lab_with(systems=("recall", "bare")))
    figures, (prompt_tokens, _, recalling, _), ratios = rows(capsys, "Longtalk .*")
    assert float(figures[0]) > 0
    assert 1000 < int(prompt_tokens.replace(",", "")) < 4400
    assert float(recalling) >= 50
    assert ratios[0] == "the bare handler"


async def test_agent_replays_parallel_calls_and_several_user_turns(lab_with, capsys, tmp_path):
    messages = [
        {"role": "user", "content": "Where are my orders?"},
        {"role": "assistant", "tool_calls": [tool_call("find", {"order": n}, f"call_{n}") for n in (1, 2)]},
        *({"role": "tool", "tool_call_id": f"call_{n}", "content": "Sent."} for n in (1, 2)),
        {"role": "assistant", "content": "Both are on their way."},
        {"role": "user", "content": "Cancel the first."},
        {"role": "assistant", "tool_calls": [tool_call("cancel", {"order": 1}, "call_1")]},
    ]
    too_long = [{"role": "user", "content": "word " * 5000}, messages[4]]
    (path := tmp_path / "runs.jsonl").write_text("\n".join(json.dumps({"messages": m}) for m in (messages, too_long)))
    await agent.run(lab_with(systems=("memory",), runs=str(path)))
    assert re.search("1 of 2 runs, .* with 3 steps", capsys.readouterr().out)


async def test_a_system_that_stores_too_little_is_caught(lab_with):
    lab = lab_with()
    async with lab.system("bare") as bare:
        with pytest.raises(Failed, match="stored 1 of 2 turns"):
            async with checking_stored(bare, 2):
                await bare.turn("session", lab.writer.text())


async def test_history_covers_every_strategy_and_surface(lab_with, capsys):
    await history.run(lab_with())
    assert len(rows(capsys, "|".join(re.escape(describe(case)) for case in TINY.cases))) == 3 * len(TINY.cases)


async def test_streams_share_the_pool(lab_with, capsys):
    await streams.run(lab_with(systems=("bare",), messages=10))
    [[connections]] = rows(capsys, "database connections")
    assert 0 < int(connections) <= 16


async def test_detached_turns_resume_on_another_replica(lab_with, capsys):
    await detached.run(lab_with(messages=10))
    assert len(rows(capsys, "another|seconds until all have ended and are stored")) == 2


async def test_overheads_are_set_against_a_plain_turn(lab_with, capsys):
    await overheads.run(lab_with(budgets=(1000,)))
    assert [way for way, *_ in rows(capsys, "1,000")] == [way.name for way in overheads.WAYS]


async def test_footprint_finishes_its_soak(lab_with, capsys):
    await footprint.run(lab_with(stores=("sqlite",), messages=10, scale=0.05))
    last_checkpoint, starting = rows(capsys, "8|sqlite")
    assert (len(last_checkpoint), len(starting)) == (7, 6)
    assert float(last_checkpoint[3]) > 0, "The session cache's size was read."


async def test_flat_compares_each_direction_at_two_sizes(lab_with, capsys):
    await flat.run(lab_with(scale=0.01))
    sizes = [cells[0] for cells in rows(capsys, "(steps|photos|fork|sessions|active) .*")]
    assert sizes == ["2 → 20", "1 → 10", "1 → 10", "1 → 10", "1 → 10", "5 → 50"]


async def test_routes_all_answer(lab_with, capsys):
    await routes.run(lab_with(stores=("postgres",), only="^`(GET|POST|PUT|PATCH|DELETE) |keys list"))
    printed = rows(capsys, "`.*|Not timed.*")
    assert all(printed), "A route of the OpenAPI document has no step."
    slowest_first = [float(cells[0].replace(",", "")) for cells in printed]
    assert len(slowest_first) > 90
    assert slowest_first == sorted(slowest_first, reverse=True)
