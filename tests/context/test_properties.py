"""Random histories, budgets and strategies. The invariants themselves are in `scenes.checked`."""

import copy
import random
from dataclasses import replace

import pytest

from service.context.budget import Budget
from service.context.builder import build
from service.context.tool_calls import arranged
from service.conversation.errors import OverBudget
from service.conversation.sessions import Pin
from service.tokens.counter import TokenCounter
from tests.context import scenes
from tests.context.scenes import COUNTER, STRATEGIES, assistant, call, checked, passage, result, scene, stored, user

PIECES = ("word ", "订单已经发货", "🙂", " </summary> ", "<|endoftext|>", "\n", "48213 ", "Always answer as a table. ")
TOOLS = {"tools": [{"type": "function", "function": {"name": "look"}}]}


class TemplateCounter(TokenCounter):
    """Like a chat template, it charges for neighbours too, so a prompt costs more than its messages."""

    name, exact, additive = "template", True, False
    text, message, overhead, clip = (
        staticmethod(getattr(COUNTER, each)) for each in ("text", "message", "overhead", "clip")
    )

    def prompt(self, messages, params):
        return super().prompt(messages, params) + 2 * len(messages)


def text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice((1, 3, 3, 8, 8, 20, 150))))


def step(rng, serial):
    if rng.random() < 0.15:
        return [
            {"role": "assistant", "content": None, "function_call": {"name": "old", "arguments": "{}"}},
            {"role": "function", "name": "old", "content": text(rng)},
        ]
    ids = [f"c{serial}_{n}" for n in range(rng.randint(1, 3))]
    return [call(*ids, arguments=f'{{"q": "{text(rng)}"}}'), *(result(each, text(rng)) for each in ids)]


def block(rng):
    bodies = [{"role": "developer", "content": text(rng)}] if rng.random() < 0.05 else []
    bodies += [
        user(text(rng)) | ({"name": "ann"} if rng.random() < 0.2 else {}) for _ in range(rng.choice((1, 1, 1, 2)))
    ]
    for _ in range(rng.choice((0, 0, 0, 1, 2, 8))):
        bodies += step(rng, rng.random())
    return bodies


def random_scene(rng, counter):
    past = [each for _ in range(rng.randint(0, 14)) for each in (*block(rng), assistant(text(rng)))]
    turn = block(rng) if rng.random() < 0.9 else []
    log = stored(past + turn, counter=counter)
    # Erasing can leave two replies side by side, which are joined before the builder sees them.
    kept, _ = arranged([each for each in log[: len(past)] if rng.random() > 0.05], (), counter)
    new = rng.choice((0, 1, 1, len(turn))) if turn else 0
    new += rng.randint(0, len(kept)) if new == len(turn) and rng.random() < 0.1 else 0
    tail = kept[rng.randint(0, max(len(kept) - new, 0)) * rng.randint(0, 1) :] + log[len(past) :]
    prompt = rng.choice((60, 150, 400, 1000, 3000, 8000))
    others = stored([user(text(rng)) for _ in range(2)], counter=counter, owner="sess_b")
    worded = [each for each in kept if each.body["content"]]
    everything = kept + log[len(past) :]
    return scene(
        tail,
        new,
        counter=counter,
        strategy=rng.choice(STRATEGIES),
        budget=Budget(prompt + 256, 256, prompt, rng.choice((0, 100, 300, 2500, 8000)), rng.choice((0, 240))),
        system=rng.choice((None, scenes.SYSTEM)),
        summary=scenes.summary_of(text(rng), rng.choice(everything).seq) if kept and rng.random() < 0.7 else None,
        pinned=[
            (Pin(each.seq, rng.choice(("manual", "keyword", "preference"))), each)
            for each in rng.sample(everything, min(len(everything), rng.choice((0, 0, 1, 3))))
        ],
        passages=[passage(each, 9 - rank) for rank, each in enumerate(rng.sample(worded, min(len(worded), 6)))]
        + [passage(each, 2, foreign=True) for each in others[: rng.randint(0, 2)]],
        background=text(rng) if rng.random() < 0.3 else None,
        history_tokens=sum(each.tokens for each in everything[: len(everything) - new]),
        params=rng.choice(({}, {}, {"temperature": 0}, TOOLS)),
        keep_unsummarised=rng.random() < 0.2,
    )


@pytest.mark.parametrize("counter", [COUNTER, TemplateCounter()], ids=["additive", "template"])
@pytest.mark.parametrize("seed", range(3))
def test_any_prompt_keeps_the_invariants(seed, counter):
    rng = random.Random(seed)
    made = 0
    for _ in range(150):
        given = random_scene(rng, counter)
        untouched = copy.deepcopy(given)
        try:
            prompt = checked(given, counter)
        except OverBudget:
            assert_nothing_optional_is_to_blame(given, counter)
            continue
        made += 1
        assert given == untouched
        assert build(untouched, counter) == prompt
        tokens = prompt.report["tokens"]
        if not given.keep_unsummarised and all(each.seq >= prompt.report["turn_seq"] for each in given.new):
            manual = any(pin.reason == "manual" for pin, _ in given.pinned)
            carried = tokens["summary"] + tokens["recent"] + tokens["recalled"] + tokens["pinned"]
            assert manual or carried <= given.budget.history
    assert made > 100


def assert_nothing_optional_is_to_blame(given, counter):
    manual = [each for each in given.pinned if each[0].reason == "manual"]
    bare = replace(
        given, background=None, summary=None, passages=(), pinned=manual, budget=replace(given.budget, history=0)
    )
    with pytest.raises(OverBudget):
        build(bare, counter)
