"""What is kept when the last exchange, or the summary with it, is too large for the room."""

import pytest

from service.context.shares import plan_shares
from service.conversation.messages import Passage
from service.conversation.sessions import Pin
from tests.context.scenes import SYSTEM, assistant, built, chat, loop, passage, stored, summary_of, user, words

summarising = pytest.mark.parametrize("strategy", ["summary", "memory"])

LONG_REPLY = (user("Plan a trip"), assistant(f"Day one. {words(350)} Shall I book it?"), user("Yes please"))
LONG_LOOP = (user("Book a flight"), *loop(30, 150), assistant("I found CA981. Shall I book it?"), user("Yes please"))


@summarising
def test_a_long_reply_keeps_its_question_and_both_its_ends(strategy):
    prompt = built(LONG_REPLY, strategy=strategy, history=300)
    start, marker, end = prompt.messages[2]["content"].split("\n")
    whole = LONG_REPLY[1]["content"]
    assert prompt.messages[1] == LONG_REPLY[0]
    assert (whole.startswith(start), whole.endswith(end), "Shall I book it?" in end) == (True, True, True)
    assert marker == f"[clipped: characters {len(start)}-{len(whole) - len(end)} of message 2]"
    assert 280 < prompt.report["tokens"]["recent"] <= 300
    assert (prompt.report["clipped"], prompt.report["left_out"]) == ([2], [])


@summarising
def test_a_long_loop_keeps_its_goal_and_newest_steps(strategy):
    prompt = built(LONG_LOOP, strategy=strategy, prompt=700)
    assert [prompt.messages[1], *prompt.messages[-2:]] == [LONG_LOOP[0], *LONG_LOOP[-2:]]
    assert prompt.messages[-3]["content"].startswith("r29")
    [[first, last]] = prompt.report["folded"]
    assert prompt.messages[2]["content"].startswith(f'<folded_steps messages="2-{last}">')
    assert (first, prompt.report["verbatim"]) == (2, [[1, 1], [last + 1, 63]])


@summarising
def test_a_block_whose_start_was_not_loaded_keeps_its_end(strategy):
    prompt = built(stored(LONG_LOOP)[20:], strategy=strategy, prompt=700, history_tokens=9000)
    assert prompt.messages[-2:] == [*LONG_LOOP[-2:]]


def test_window_takes_only_whole_blocks():
    assert built(LONG_REPLY, strategy="window", history=300).messages == [SYSTEM, LONG_REPLY[-1]]


def test_a_pin_in_the_block_is_not_clipped():
    log = stored([user(words(150)), *LONG_REPLY[1:]])
    prompt = built(log, strategy="summary", history=300, pinned=[(Pin(1, "manual"), log[0])])
    assert (prompt.report["verbatim"], prompt.report["clipped"]) == ([[1, 3]], [2])


def test_words_cut_from_a_pasted_document_are_recalled_but_not_those_shown():
    text = f"Lease. {words(900)} The rent is 950."
    log = stored([user(text), assistant("Read it."), user("What is the rent?")])
    passages = [Passage(log[0], len(text) - 16, len(text), 7, 1), Passage(log[0], 0, 6, 3, 0.9), passage(log[1])]
    prompt = built(log, strategy="memory", history=300, passages=passages)
    shown = str(prompt.messages)
    assert [shown.count(each) for each in ("Lease.", "The rent is 950.", "Read it.")] == [1, 1, 1]


@pytest.mark.parametrize("history", [120, 300, 700, 2000])
@pytest.mark.parametrize("reply", [5, 200, 3000])
def test_a_summary_within_its_share_stays_whole(history, reply):
    log = stored([*chat(160), user("go"), assistant(words(reply)), user("What did I say?")])
    summary = summary_of(words(plan_shares("memory", history).summary), 316)
    passages = [passage(each) for each in log[:100]]
    prompt = built(log, strategy="memory", history=history, summary=summary, passages=passages)
    assert summary.text in prompt.messages[1]["content"]
    assert prompt.report["verbatim"][-1][0] <= 322
