import json
import re

import pytest
from pytest import approx
from typer.testing import CliRunner

from service.app import open_services
from service.cli.main import app
from service.conversation.errors import LongtalkError
from service.conversation.options import ContextOptions
from service.conversation.replies import Usage
from service.conversation.settings import Settings
from service.evaluation.bills import Bill, Pricing
from service.evaluation.cost import Transcript, plan, replay, send_everything
from service.evaluation.harness import open_harness
from service.usage.report import UsageFilter, UsageReport
from tests.support.model import MODEL, tool_call

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "assistant", "content": "Welcome."},
    {"role": "user", "content": "Where is my parcel?"},
    {"role": "assistant", "content": None, "tool_calls": [tool_call("track")]},
    {"role": "tool", "tool_call_id": "call_1", "content": "In Leeds."},
    {"role": "assistant", "content": "It is in Leeds."},
    *(
        {"role": role, "content": f"第{n}条：请推荐一家离地铁站近的酒店。"}
        for n in range(30)
        for role in ("user", "assistant")
    ),
    {"role": "user", "content": "Nobody answered this."},
]


async def test_a_replay_agrees_with_the_baseline_and_the_books(tmp_path):
    async with open_harness(Settings(data_dir=tmp_path), open_services, MODEL) as harness:
        services = harness.services
        counter = await services.models.counter(MODEL)
        planned = plan(Transcript(messages=MESSAGES), counter, None)
        untrimmed = await replay(harness, planned, ContextOptions(strategy="window"), lambda: None)
        summarised = await replay(
            harness, planned, ContextOptions(strategy="summary", max_history_tokens=300), lambda: None
        )
        spent = (await UsageReport(services.database, services.models).totals(UsageFilter()))["spent"]
    assert len(untrimmed) == 32
    assert [bill.chat for bill in untrimmed] == [bill.chat for bill in send_everything(planned, counter)]
    assert max(bill.carried for bill in summarised) <= 300
    assert sum(bill.own_tokens for bill in summarised) == spent["tokens"] > 0
    assert [each.history >= 200 for each in plan(Transcript(messages=MESSAGES), counter, 200).turns[-2:]] == [0, 1]


def test_prices_and_the_break_even_turn():
    def price(used):
        return used.prompt_tokens + 4 * used.completion_tokens

    def turns(*prompts):
        return [[Bill(Usage(tokens), 0) for tokens in prompts]]

    bill = Bill(Usage(1000, 10, 900), 0, summary_input=50, summary_output=5)
    assert Pricing(price, price, True, 0.1).of(bill) == approx(100 + 90 + 40 + 70)
    assert Pricing(price, price, True, 0.1, 1024).of(bill) == Pricing(price, price).of(bill) == 1110
    everything = turns(10, 20, 30, 40)
    assert Pricing(price, price).break_even(turns(9, 35, 10, 10), everything) == 2
    assert Pricing(price, price).break_even(turns(9, 9, 9, 90), everything) is None


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(row, *options):
        (tmp_path / "talks.jsonl").write_text(json.dumps(row))
        return CliRunner().invoke(app, ["eval", "cost", "talks.jsonl", *options], catch_exceptions=False).output

    printed = run({"messages": MESSAGES}, "--history", "100", "--first", "300", "--strategy", "memory")
    assert printed.count("send everything") == printed.count("memory") == 4
    with pytest.raises(LongtalkError, match="line 1: `messages`"):
        run({"messages": "Hello"})
    with pytest.raises(LongtalkError, match="no message that an assistant answers"):
        run({"messages": MESSAGES[:1]})
    with pytest.raises(LongtalkError, match="no known price"):
        run({"messages": MESSAGES}, "--model", "home-made")


def test_the_identifier_score_tells_a_window_from_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    messages = [
        {"role": "user", "content": "Find my booking."},
        {"role": "assistant", "content": None, "tool_calls": [tool_call("find")]},
        {"role": "tool", "tool_call_id": "call_1", "content": '{"booking": "ZFA04Y"}'},
        *MESSAGES[5:],
        {"role": "assistant", "content": None, "tool_calls": [tool_call("cancel", {"booking": "ZFA04Y"})]},
    ]
    (tmp_path / "runs.jsonl").write_text(json.dumps({"messages": messages}))
    options = ["--history", "600", "--strategy", "window", "--strategy", "memory"]
    printed = CliRunner().invoke(app, ["eval", "cost", "runs.jsonl", *options], catch_exceptions=False).output
    assert re.findall(r"(window|memory)\W+([01]\.\d{3})\W+1\W", printed) == [("window", "0.000"), ("memory", "1.000")]
