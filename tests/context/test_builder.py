import json
from dataclasses import replace

import pytest

from service.context.builder import build
from service.context.replay import BACKGROUND_PLACEHOLDER, replay
from service.conversation.errors import OverBudget
from service.conversation.prompt_parts import join_parts
from service.conversation.sessions import Pin
from service.tokens.counter import TokenCounter
from tests.context.scenes import (
    COUNTER,
    STRATEGIES,
    SYSTEM,
    assistant,
    built,
    call,
    chat,
    checked,
    interrupted,
    loop,
    passage,
    result,
    scene,
    seqs,
    stored,
    summary_of,
    user,
    words,
)

every_strategy = pytest.mark.parametrize("strategy", STRATEGIES)


def size(*bodies):
    return COUNTER.prompt(bodies, {})


def pins(log, reason, *pinned):
    return [(Pin(seq, reason), log[seq - 1]) for seq in pinned]


def test_a_whole_prompt_in_order():
    log = stored(
        [user("Always answer as a table"), assistant("OK"), user("Order 48213"), *chat(3, 1)[1:], user("Where?")]
    )
    log[3] = replace(log[3], tokens=9000)  # So that the history does not fit.
    given = scene(
        log,
        strategy="memory",
        pinned=pins(log, "preference", 1),
        summary=summary_of("They have an order.", through=6),
        passages=[passage(log[2])],
        background="It has shipped.",
    )
    prompt = checked(given)
    recalled = prompt.messages[5]
    assert prompt.messages == [
        SYSTEM,
        user("Always answer as a table"),
        user('<summary through="2026-03-01">\nThey have an order.\n</summary>'),
        user("q2 word"),
        assistant("a2 word"),
        recalled,
        user("<background>\nIt has shipped.\n</background>"),
        user("Where?"),
    ]
    assert recalled["role"] == "user"
    assert "Order 48213" in recalled["content"]
    report = prompt.report
    assert (report["verbatim"], report["summarised"], report["left_out"]) == ([[7, 9]], [[1, 6]], [])
    assert report["full_history_tokens"] == size(SYSTEM, prompt.messages[6]) + sum(each.tokens for each in log)
    assert "48213" not in json.dumps(report)
    assert report["reasons"] == [[1, 1, "pinned_preference"], [2, 6, "summarised"], [7, 8, "recent"], [9, 9, "new"]]
    ends = {"system": 1, "pinned": 2, "summary": 3, "recent": 5, "recalled": 6, "background": 7, "new": 8}
    assert prompt.part_ends == ends

    survivors = {each.id: each for each in log if each.seq not in (1, 3)}
    again = replay(report, system=SYSTEM, messages=survivors, summary=None, counter=COUNTER)
    placeholder = user(f"<background>\n{BACKGROUND_PLACEHOLDER}\n</background>")
    assert join_parts(again)[0] == [SYSTEM, user("q2 word"), assistant("a2 word"), placeholder, user("Where?")]


class TestStrategies:
    log = (*chat(4), user("now"))

    def test_tail_lets_the_system_prompt_go_first(self):
        assert built(self.log, strategy="tail").messages == [SYSTEM, *self.log]
        assert built(self.log, strategy="tail", prompt=size(*self.log)).messages == [*self.log]
        assert built(self.log, strategy="tail", prompt=size(*self.log[-4:])).messages == [*self.log[-4:]]

    def test_system_first_cuts_between_messages_and_window_between_blocks(self):
        room = size(SYSTEM, *self.log[-4:])
        assert built(self.log, strategy="system_first", prompt=room).messages == [SYSTEM, *self.log[-4:]]
        assert built(self.log, strategy="window", prompt=room).messages == [SYSTEM, *self.log[-3:]]

    def test_window_is_contiguous_and_takes_no_summary(self):
        log = [*chat(2), user(words(500)), assistant("ok"), *chat(1), user("now")]
        prompt = built(log, history=300, summary=summary_of("gist", 4))
        assert prompt.messages == [SYSTEM, *log[-3:]]
        assert prompt.report["left_out"] == [[1, 6]]

    def test_a_greeting_is_kept_but_half_a_block_is_not(self):
        log = [assistant("Welcome"), *self.log]
        assert built(log).messages == [SYSTEM, *log]
        assert built(stored(log, first=50), history_tokens=9000).messages == [SYSTEM, *self.log]

    @every_strategy
    def test_several_new_messages_are_not_history(self, strategy):
        new = [{"role": "developer", "content": "Be kind"}, user("one"), user("two")]
        assert built([*chat(2), *new], 3, strategy=strategy, history=0).messages[-3:] == new

    def test_no_new_message(self):
        assert built([], 0).messages == [SYSTEM]
        assert built(chat(2), 0, history=0).messages == [SYSTEM]
        assert built(self.log, 0, history=0).messages == [SYSTEM, user("now")]


class TestSummary:
    log = (*chat(20), user("now"))

    def report(self, through, text="gist", **more):
        return built(self.log, strategy="summary", summary=summary_of(text, through), **{"history": 600} | more).report

    def test_the_window_starts_after_the_watermark(self):
        assert self.report(30)["verbatim"] == [[31, 41]]
        assert self.report(31)["verbatim"] == [[32, 41]]

    def test_a_prepared_summary_waits_while_the_whole_history_fits(self):
        report = self.report(30, history=8000)
        assert (report["verbatim"], report["summary_version"]) == ([[1, 41]], None)

    def test_the_last_four_exchanges_stay_though_covered_if_half_the_budget_holds_them(self):
        assert self.report(40)["verbatim"] == [[33, 41]]
        assert self.report(40, history=200)["verbatim"] == [[39, 41]]

    def test_a_lagging_summary_shows(self):
        report = self.report(10, history=200)
        assert report["summarised"] == [[1, 10]]
        assert report["left_out"] == [[11, report["verbatim"][0][0] - 1]]

    def test_a_summary_beyond_its_room_is_clipped_or_left_out_and_says_so(self):
        report = self.report(30, words(900), history=400)
        assert report["summary_clipped_to"] or (report["summary_version"], report["summarised"]) == (None, [])
        assert seqs(report["verbatim"])[-11:] == list(range(31, 42))

    def test_a_call_at_the_watermark_stays_with_its_results(self):
        log = [user(words(900)), call("a", "b"), result("a", "1"), result("b", "2"), assistant("done"), *chat(1)]
        assert built([*log, user("now")], strategy="summary", history=500, summary=summary_of("gist", 3)).report[
            "verbatim"
        ] == [[2, 8]]

    def test_a_resent_history_stays_while_it_fits_the_prompt(self):
        assert self.report(10, history=100, keep_unsummarised=True)["left_out"] == []
        assert self.report(10, history=100, prompt=300, keep_unsummarised=True)["prompt_tokens"] > 250

    def test_room_that_recall_does_not_use_goes_to_recent_turns(self):
        log = stored(self.log)
        plain = built(log, strategy="memory", history=400)
        assert built(log, strategy="memory", history=400, passages=[passage(log[-2])]).messages == plain.messages


class TestTools:
    @every_strategy
    def test_a_call_and_its_results_stay_or_go_together(self, strategy):
        log = [user("go"), call("a", "b"), result("a", "1"), result("b", "2"), user("now")]
        prompt = built(log, strategy=strategy, system=None, prompt=size(*log[-2:]))
        assert prompt.messages == [user("now")]

    @every_strategy
    def test_an_unanswered_call_is_interrupted(self, strategy):
        log = [user("go"), call("a", "b"), result("a", "1"), user("stop")]
        assert built(log, strategy=strategy).messages == [SYSTEM, *log[:3], interrupted("b"), user("stop")]

    def test_a_legacy_call_is_interrupted_too(self):
        asking = {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": "{}"}}
        stand_in = built([user("go"), asking, user("stop")]).messages[3]
        assert (stand_in["role"], stand_in["name"]) == ("function", "f")

    def test_a_result_whose_call_was_erased_is_left_out(self):
        log = stored([user("go"), call("a"), result("a", "1"), assistant("done"), user("now")])
        prompt = built([log[0], *log[2:]])
        assert prompt.messages == [SYSTEM, user("go"), assistant("done"), user("now")]
        assert 3 in seqs(prompt.report["left_out"])
        assert [3, 3, "no_call"] in prompt.report["reasons"]

    def test_the_loop_is_not_history(self):
        log = [user("go"), *loop(5, 300)]
        assert built([*chat(2), *log], history=0).messages == [SYSTEM, *log]

    @every_strategy
    @pytest.mark.parametrize("text", [words(20_000), "订单🙂" * 9000, " " * 1_000_000], ids=["en", "zh", "spaces"])
    def test_one_result_larger_than_the_budget(self, strategy, text):
        prompt = built(
            [*chat(1), user("go"), call("a", "b"), result("a", text), result("b", "ok")],
            2,
            strategy=strategy,
            prompt=500,
        )
        start, marker, end = prompt.messages[-2]["content"].split("\n")
        assert len(start) > 50
        assert (text.startswith(start), text.endswith(end)) == (True, True)
        assert marker == f"[clipped: characters {len(start)}-{len(text) - len(end)} of message 5]"
        assert (prompt.report["clipped"], prompt.report["verbatim"]) == ([5], [[1, 6]])

    def test_a_call_larger_than_the_budget_does_not_strand_the_agent(self):
        prompt = built(
            [user("go"), call("a", arguments=json.dumps({"file": words(3000)})), result("a", "ok")], prompt=400
        )
        assert json.loads(prompt.messages[2]["tool_calls"][0]["function"]["arguments"])["clipped"]
        assert prompt.messages[3] == result("a", "ok")

    def test_nor_does_a_question_that_filled_it(self):
        question = user(words(400))
        assert 1 in built([question, call("a"), result("a", "ok")], prompt=size(SYSTEM, question)).report["clipped"]

    @every_strategy
    def test_old_output_is_clipped_before_dialogue_is_dropped(self, strategy):
        log = [
            *chat(3),
            user("go"),
            *loop(1, 2000),
            assistant("done"),
            user("more"),
            call("b"),
            result("b", words(200)),
        ]
        report = built([*log, assistant("done"), user("now")], strategy=strategy, history=800).report
        assert (report["clipped"], report["left_out"]) == ([9], [])

    def test_background_and_recall_stand_before_the_loop(self):
        log = stored([*chat(30), user("go"), *loop(2, 5)])
        prompt = built(log, strategy="memory", history=400, background="FAQ", passages=[passage(log[0])])
        assert prompt.messages[-5:] == [each.body for each in log[-5:]]
        assert "q0" in prompt.messages[-7]["content"]


class TestRefusals:
    @every_strategy
    def test_a_new_message_that_cannot_fit(self, strategy):
        big = user(words(600))
        with pytest.raises(OverBudget, match=rf"the new turn {COUNTER.message(big)}.*may have 500"):
            built([big], strategy=strategy, prompt=500)

    def test_a_system_prompt_that_cannot_fit(self):
        with pytest.raises(OverBudget, match="Shorten the system prompt"):
            built([user("hi")], prompt=500, system={"role": "system", "content": words(600)})

    def test_background_is_clipped_instead(self):
        prompt = built([*chat(1), user("hi")], prompt=500, background=words(600))
        assert prompt.messages[-2]["content"].endswith("more characters]\n</background>")
        assert prompt.report["background_clipped_to"]
        assert prompt.report["left_out"] == []


class TestPins:
    @every_strategy
    @pytest.mark.parametrize("reason", ["manual", "keyword", "preference"])
    def test_said_200_turns_ago(self, strategy, reason):
        log = stored([user("answer as a table"), assistant("OK"), *chat(200), user("now")])
        prompt = built(log[-100:], strategy=strategy, prompt=300, pinned=pins(log, reason, 1))
        assert user("answer as a table") in prompt.messages[:2]

    def test_a_pin_in_the_window_stays_in_place_and_is_paid_for_once(self):
        log = stored([*chat(3), user("now")])
        bodies = [SYSTEM, *(each.body for each in log)]
        assert built(log, prompt=size(*bodies), pinned=pins(log, "manual", 3)).messages == bodies

    def test_manual_pins_pass_the_cap_on_history_but_not_the_hard_cap(self):
        log = stored([user(words(300)), assistant("OK"), user("now")])
        assert log[0].body in built(log, history=0, pinned=pins(log, "manual", 1)).messages
        with pytest.raises(OverBudget, match=rf"pinned messages {log[0].tokens}.*Unpin"):
            built(log, prompt=200, pinned=pins(log, "manual", 1))

    def test_automatic_pins_share_a_quarter_and_the_newer_win(self):
        log = stored([*chat(100), user("now")])
        report = built(log, history=400, pinned=pins(log, "keyword", *range(1, 100, 2))).report
        assert 80 < report["tokens"]["pinned"] <= 100
        assert report["pinned"] == list(range(report["pinned"][0], 100, 2))

    def test_a_wish_in_a_long_message_is_kept_alone(self):
        log = stored([user(f"{words(900)}. Always answer as a table."), assistant("OK"), *chat(20), user("now")])
        prompt = built(log, history=400, pinned=pins(log, "preference", 1))
        assert (prompt.messages[1], prompt.report["excerpted"]) == (user("Always answer as a table."), [1])

    def test_a_pinned_result_is_quoted(self):
        log = stored([user("go"), call("a"), result("a", "code 7"), assistant("OK"), user("now")])
        prompt = built(log, history=0, pinned=pins(log, "manual", 3))
        assert prompt.messages[1] == user('<pinned role="tool">\ncode 7\n</pinned>')


def test_messages_pass_through_whole():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000, "detail": "low"}}
    thinking = call("a") | {"reasoning_content": "hm"}
    thinking["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "x"}}
    log = [user([{"type": "text", "text": "see"}, image]) | {"name": "ann"}, thinking, result("a", "1"), user("now")]
    assert built(log, prompt=4000).messages == [SYSTEM, *log]


class Watched(TokenCounter):
    name, exact, counted = COUNTER.name, True, 0
    text, overhead, clip = (staticmethod(getattr(COUNTER, each)) for each in ("text", "overhead", "clip"))

    def message(self, message):
        self.counted += 1
        return COUNTER.message(message)


def test_nothing_is_tokenised_twice():
    log = [*chat(50), user("go"), *loop(30, 400)]
    given = scene(log, strategy="summary", prompt=4000, summary=summary_of("gist", 50), background="FAQ")
    first, counter = build(given, COUNTER), Watched()
    assert build(replace(given), counter) == first
    assert counter.counted == 0


@pytest.mark.parametrize(("strategy", "summarises"), [("window", False), ("summary", False), ("summary", True)])
@pytest.mark.parametrize("spare_messages", [0, 100])
def test_a_full_history_repeats_the_previous_prompt(strategy, summarises, spare_messages):
    log = stored(chat(400, 30))
    previous, through, repeated, sent = [], 0, 0, 0
    for end in range(401, 800, 2):
        summary = summary_of(f"{through} {words(500)}", through) if through else None
        tail = log[end - 2 - 8000 // log[0].tokens - spare_messages : end]
        whole = sum(each.tokens for each in log[: end - 1])
        prompt = build(scene(tail, strategy=strategy, summary=summary, history_tokens=whole), COUNTER)
        shared = next((n for n, old in enumerate(previous) if old != prompt.messages[n]), len(previous))
        repeated += sum(map(COUNTER.message, prompt.messages[:shared]))
        sent += prompt.tokens
        previous = prompt.messages
        while summarises and sum(each.tokens for each in log[through:end]) > 0.7 * prompt.shares.recent:
            through += (end - through) // 6 * 2
    assert repeated / sent > 0.9
