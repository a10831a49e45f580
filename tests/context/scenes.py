"""Conversations to build prompts from, and the invariants that every prompt must keep."""

import json
from datetime import UTC, datetime

from service.context.budget import Budget
from service.context.builder import build
from service.context.pairing import INTERRUPTED
from service.context.replay import replay
from service.context.values import PromptInputs
from service.conversation.messages import Passage, StoredMessage, text_of
from service.conversation.prompt_parts import join_parts
from service.conversation.sessions import Summary
from service.tokens.openai import openai_counter

COUNTER = openai_counter("gpt-4o-mini")
WHEN = datetime(2026, 3, 1, tzinfo=UTC)
SYSTEM = {"role": "system", "content": "You are a support bot."}
STRATEGIES = ("tail", "system_first", "window", "summary", "memory")


def words(count, word="word"):
    return " ".join([word] * count)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def call(*ids, arguments="{}"):
    calls = [{"id": each, "type": "function", "function": {"name": "look", "arguments": arguments}} for each in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def chat(turns, size=10):
    return [each for n in range(turns) for each in (user(f"q{n} {words(size)}"), assistant(f"a{n} {words(size)}"))]


def loop(steps, size):
    return [each for n in range(steps) for each in (call(f"c{n}"), result(f"c{n}", f"r{n} {words(size)}"))]


def stored(bodies, first=1, counter=COUNTER, owner="sess_a"):
    return [
        StoredMessage(owner, seq, body, counter.message(body), counter.name, WHEN)
        for seq, body in enumerate(bodies, first)
    ]


def summary_of(text, through):
    return Summary(text, through, 1, COUNTER.text(text), 0, WHEN)


def passage(message, score=5.0, foreign=False):
    return Passage(message, 0, len(text_of(message.body)), message.tokens, score, foreign)


def scene(log, new=1, *, strategy="window", prompt=100_000, history=8000, counter=COUNTER, **more):
    """PromptInputs in which the last `new` messages of `log` are this call's."""
    log = stored(log, counter=counter) if log and isinstance(log[0], dict) else log
    recent = log[: len(log) - new]
    system = more.pop("system", SYSTEM)
    defaults = {
        "budget": Budget(prompt + 256, 256, prompt, history),
        "system_tokens": counter.message(system) if system else 0,
        "recent": recent,
        "history_tokens": sum(each.tokens for each in recent),
    }
    return PromptInputs(strategy=strategy, system=system, new=log[len(recent) :], **defaults | more)


def built(*arguments, **keywords):
    return checked(scene(*arguments, **keywords), keywords.get("counter", COUNTER))


def seqs(ranges):
    return [seq for first, last in ranges for seq in range(first, last + 1)]


def checked(given, counter=COUNTER):
    """The prompt for these inputs, once it is seen to keep the builder's invariants."""
    prompt = build(given, counter)
    report = prompt.report
    assert counter.prompt(prompt.messages, given.params) == prompt.tokens <= prompt.budget.prompt
    assert prompt.budget.prompt <= given.budget.prompt + given.budget.spare
    assert prompt.budget.prompt + prompt.budget.reserve <= given.budget.window
    assert prompt.tokens == report["prompt_tokens"] == sum(report["tokens"].values())
    assert prompt.tokens - report["tokens"]["overhead"] == sum(map(counter.message, prompt.messages))
    assert json.loads(json.dumps(report)) == report
    assert given.strategy == "tail" or not given.system or prompt.messages[0] is given.system
    _assert_paired(prompt.messages)
    _assert_truthful(prompt, given)
    _assert_replayed(prompt, given, counter)
    return prompt


def _assert_paired(messages):
    awaited = []
    for message in messages:
        if message["role"] == "tool":
            awaited.remove(message["tool_call_id"])
        else:
            assert not awaited
            awaited = [each["id"] for each in message.get("tool_calls") or ()]
    assert not awaited


def _assert_truthful(prompt, given):
    report = prompt.report
    log = [*given.recent, *given.new]
    seq_of = {id(each.body): each.seq for each in log}
    verbatim, left_out, summarised = (set(seqs(report[key])) for key in ("verbatim", "left_out", "summarised"))
    shown = [seq_of[id(each)] for each in prompt.messages if id(each) in seq_of]
    assert len(shown) == len(set(shown))
    in_place = [seq for seq in shown if seq in verbatim]
    assert in_place == [each.seq for each in log if each.seq in verbatim and each.seq not in report["clipped"]]
    assert set(shown) - verbatim <= set(report["pinned"])
    assert {pin.seq for pin, _ in given.pinned if pin.reason == "manual"} <= set(report["pinned"])
    recalled = {each["seq"] for each in report["recalled"] if not each.get("foreign")}
    assert not recalled & (verbatim - set(report["clipped"]) | set(report["pinned"]))
    folded = set(seqs(report["folded"]))
    assert not folded & verbatim
    present = folded | verbatim | summarised | recalled | set(report["pinned"])
    assert left_out == set(range(1, log[-1].seq + 1 if log else 0)) - present
    assert not verbatim & summarised
    assert seqs(each[:2] for each in report["reasons"]) == list(range(1, log[-1].seq + 1 if log else 0))
    texts, sent = {each.seq: text_of(each.body) for each in log}, "".join(map(text_of, prompt.messages))
    assert [each["seq"] for each in report["shown"]] == sorted(report["clipped"] + report["excerpted"])
    for each in report["shown"]:
        assert all(texts.get(each["seq"], "")[start:end] in sent for start, end in each["spans"])
    if given.new:
        assert given.new[-1].seq in verbatim
        if given.new[-1].role == "user":
            assert prompt.messages[-1] is given.new[-1].body


def _assert_replayed(prompt, given, counter):
    recalled = {each["id"] for each in prompt.report["recalled"]}
    known = [*given.recent, *given.new, *(each for _, each in given.pinned)]
    known += [each.message for each in given.passages if each.message.id in recalled]
    again = replay(
        prompt.report,
        system=given.system,
        messages={each.id: each for each in known},
        summary=given.summary,
        counter=counter,
    )

    def without_background(messages):
        return ["background" if text_of(each).startswith("<background>") else each for each in messages]

    assert without_background(join_parts(again)[0]) == without_background(prompt.messages)


def interrupted(call_id):
    return result(call_id, INTERRUPTED)
