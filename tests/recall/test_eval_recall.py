"""`longtalk eval recall`."""

import gzip
import json
import re

import pytest
from typer.testing import CliRunner

from service.app import open_services
from service.cli.main import app
from service.conversation.messages import NewMessage
from service.conversation.options import Options
from service.conversation.settings import Settings
from service.evaluation.harness import open_harness
from tests.recall.chats import filler


def messages(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def run(*arguments):
    return CliRunner().invoke(app, ["eval", "recall", *map(str, arguments)])


def test_it_scores_each_strategy_by_kind_and_draws_a_plot(tmp_path):
    row = {
        "messages": messages("My locker code is 7391.", "Noted.", *filler(100)),
        "questions": [
            {"question": "What is my locker code?", "kind": "[fact]", "evidence": ["7391"]},
            {"question": "What is my locker code?", "kind": "half", "evidence": ["7391", "never said"]},
        ],
    }
    file, plot = tmp_path / "chats.jsonl.gz", tmp_path / "plot.svg"
    file.write_bytes(gzip.compress(json.dumps(row).encode()))
    result = run(file, "--budget", 400, "--budget", 4000, "--plot", plot)
    assert result.exit_code == 0, result.exception
    rows = re.findall(r"(\[fact]|half|all)\W+\d\W+([\d.]+)\W+([\d.]+)", result.stdout)
    assert rows[:3] == [("[fact]", "1.000", "1.000"), ("half", "0.000", "0.000"), ("all", "0.500", "0.500")]
    assert rows[3] == ("[fact]", "0.000", "1.000")
    assert "<svg" in plot.read_text()


@pytest.mark.parametrize(
    ("written", "explained"),
    [("\n{", "line 2 is not JSON"), ('{"messages": []}', "line 1: `messages`"), ("", "holds no questions")],
)
def test_a_bad_file_is_explained(tmp_path, written, explained):
    file = tmp_path / "chats.jsonl"
    file.write_text(written)
    assert explained in run(file).exception.message


async def test_the_scripted_summary_is_as_long_as_asked_and_the_users_store_is_untouched(tmp_path):
    settings = Settings(data_dir=tmp_path / "mine", summary_max_tokens=90)
    async with open_harness(settings, open_services, "gpt-4o-mini") as harness:
        session = await harness.session(Options.model_validate({"context": {"max_prompt_tokens": 2000}}))
        session = await harness.append(session, [NewMessage(each) for each in messages(*filler(200))])
        assert (await harness.services.summaries.current(session)).tokens in (89, 90)
    assert not settings.data_dir.exists()
