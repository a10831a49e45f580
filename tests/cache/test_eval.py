import asyncio
import json
import re

import pytest
from typer.testing import CliRunner

from service.cli.main import app
from tests.cache import desk


async def evaluate(model, tmp_path, rows, embedder="openai:text-embedding-3-small"):
    file = tmp_path / "questions.jsonl"
    file.write_text("\n".join(map(json.dumps, rows)))
    arguments = ["eval", "cache", str(file), "--margin", "0.42", "--plot", str(tmp_path / "cache.svg")]
    env = {"OPENAI_BASE_URL": model.url, "LONGTALK_EMBEDDER": embedder, "LONGTALK_DATA_DIR": str(tmp_path)}
    return await asyncio.to_thread(CliRunner().invoke, app, arguments, env=env)


async def test_hits_and_wrong_hits_are_counted_and_drawn(model, tmp_path):
    model.embed = desk.embed
    asked = [("How do I pay?", "pay"), ("how do i pay", "pay"), ("HOW DO I PAY", 7), ("Where is my parcel?", "parcel")]
    result = await evaluate(model, tmp_path, [{"question": question, "intent": intent} for question, intent in asked])
    assert result.exit_code == 0, result.exception
    assert re.search(r"margin 0.42 \(in force\)\W+2 \(50.0%\)\W+1 \(50.00%\)", result.output)
    assert "<svg" in (tmp_path / "cache.svg").read_text()
    assert not model.requests


@pytest.mark.parametrize(
    ("rows", "embedder", "cause"),
    [
        ([], "none", "no questions"),
        ([{"question": "Why?"}], "none", "line 1: `intent`"),
        ([{"question": "Why?", "intent": "why"}], "none", "LONGTALK_EMBEDDER"),
    ],
)
async def test_bad_input_names_its_cause(model, tmp_path, rows, embedder, cause):
    assert cause in (await evaluate(model, tmp_path, rows, embedder)).exception.message
