import asyncio
import runpy
from pathlib import Path

import pytest

from benchmarks.long_conversation import WAYS, converse
from tests.support.model import ScriptedModel

pytestmark = pytest.mark.on("postgres")

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


async def test_every_example_runs_and_is_remembered(api, model, monkeypatch, capsys):
    monkeypatch.setenv("LONGTALK_URL", api.url)
    monkeypatch.setenv("LONGTALK_KEY", api.key)
    assert EXAMPLES
    for example in EXAMPLES:
        model.say("Noted.", f"Reply for {example.stem}.")
        await asyncio.to_thread(runpy.run_path, example)
        assert f"Reply for {example.stem}." in capsys.readouterr().out
        assert "48213" in str(model.requests[-1]["messages"][:-1])


async def test_a_long_conversation_stays_in_the_window_and_recalls_its_start(start):
    turns, window = 40, 1024
    async with ScriptedModel(window) as model:
        results = await converse(await start(openai_base_url=model.url, context_window=window), model, turns)
    assert not model.refusals
    assert {way: (largest < window, *rest) for way, (largest, *rest, _) in results.items()} == dict.fromkeys(
        WAYS, (True, True, 2 * turns)
    )
