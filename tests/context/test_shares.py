from hypothesis import given, settings
from hypothesis import strategies as st

from service.context.layout import summary_part
from service.context.shares import Shares, allot, plan_shares
from tests.context.scenes import COUNTER, STRATEGIES, chat, passage, stored, summary_of

MESSAGES = stored(chat(150, size=30))


def allotted(history, score, count=300, summary=200, last=100, unsummarised=800):
    return allot(
        plan_shares("memory", history),
        history,
        passages=[passage(each, score) for each in MESSAGES[:count]],
        summary_tokens=summary,
        last_exchange_tokens=last,
        unsummarised_tokens=unsummarised,
    )


def test_each_strategy_plans_only_for_the_parts_that_it_has():
    for strategy in STRATEGIES:
        shares = plan_shares(strategy, 8000)
        frame = 8000 - shares.summary - shares.recent - shares.recall
        assert frame >= summary_part(summary_of("", 1), None, COUNTER).tokens if shares.summary else frame == 0
        assert bool(shares.summary) == (strategy in ("summary", "memory"))
        assert bool(shares.recall) == (strategy == "memory")


def test_with_nothing_to_recall_recent_turns_get_the_room():
    assert allotted(2000, 1, count=0) == Shares(200, 1800, 0)


def test_an_ordinary_turn_recalls_only_into_free_room():
    assert allotted(2000, 0.1) == Shares(200, 800, 1000)


def test_a_lagging_summary_does_not_crowd_recall_out():
    assert allotted(2000, 0.1, unsummarised=5000).recall == plan_shares("memory", 2000).recall


def test_a_question_about_the_past_takes_older_turns_but_not_the_last_few_or_the_summary():
    assert allotted(2000, 1) == Shares(200, 400, 1400)


def test_on_a_small_budget_recall_displaces_messages_only_to_reach_its_standing_share():
    assert allotted(700, 1, summary=135, unsummarised=300) == Shares(135, 300, 265)
    assert allotted(700, 0.1, summary=135, unsummarised=500) == Shares(135, 500, 65)
    assert allotted(700, 1, summary=135, unsummarised=500).recall == plan_shares("memory", 700).recall


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(0, 1), st.integers(0, 300), *[st.integers(0, 3000)] * 4)
def test_shares_add_up_and_keep_the_last_exchange(score, count, history, summary, last, older):
    shares = allotted(history, score, count, summary, last, last + older)
    assert min(shares.summary, shares.recent, shares.recall) >= 0
    assert shares.summary + shares.recent + shares.recall == history
    assert shares.recent >= last or last > history
    assert shares.recent >= min(last, history // 4)
