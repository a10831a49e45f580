import asyncio
import json
import re

import pytest
from typer.testing import CliRunner

from service.cli.main import app
from service.conversation.errors import UpstreamFailed
from service.conversation.replies import Chunk
from service.evaluation.early_stop import QuestionRow
from tests.support.model import MODEL, Answer

SURE = "one " * 17 + "Paris."
UNSURE = " two" * 19 + " Rome."


async def test_the_command_weighs_kept_answers_against_saved_tokens(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("LONGTALK_MODEL", MODEL)
    rows = [{"question": "Where?", "answers": [city]} for city in ("paris", "Rome", "Oslo")]
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = ["eval", "early-stop", "questions.jsonl", "--patience", "3", "--threshold", "0.1", "--threshold", "0.7"]

    async def run():
        return (await asyncio.to_thread(CliRunner().invoke, app, command, catch_exceptions=False)).output

    model.respond = lambda body: Answer(SURE + UNSURE, logprobs=[0] * 19 + [-1])
    printed = await run()
    assert "2 of 3 whole replies are right, in 120 tokens" in printed
    shares = [re.findall(r"(\d+)%", line) for line in printed.splitlines() if "threshold" in line]
    assert shares == [["0", "0", "0", "100"], ["100", "45", "55", "50"]]
    assert len(model.requests) == 3
    assert "<svg" in (tmp_path / "early-stop.svg").read_text()

    model.say(Answer(SURE, logprobs=[]))
    with pytest.raises(UpstreamFailed, match="gives no logprobs"):
        await run()


def test_an_answer_is_a_whole_word_where_a_script_has_words():
    question = QuestionRow(question="?", answers=["8", "北京"])
    assert not question.is_answered_by([Chunk({"content": "In 1984."})])
    assert question.is_answered_by([Chunk({"content": "是北"}), Chunk({"content": "京市"})])
