from hypothesis import given, settings
from hypothesis import strategies as st

from service.context.layout import summary_part
from service.context.shares import Demand, Shares, allot, plan_shares
from tests.context.scenes import COUNTER, STRATEGIES, summary_of


def allotted(history, **demand):
    shares = plan_shares("memory", history)
    full = Demand(protected=300, recent=shares.recent, summary=shares.summary, kept=shares.kept, recall=0, referents=0)
    return allot(shares, history, full._replace(**demand))


def test_each_strategy_plans_only_for_the_parts_that_it_has():
    for strategy in STRATEGIES:
        shares = plan_shares(strategy, 8000)
        frame = 8000 - shares.total
        assert frame >= summary_part(summary_of("", 1), None, COUNTER).tokens if shares.summary else frame == 0
        assert bool(shares.summary) == (strategy in ("summary", "memory"))
        assert bool(shares.recall) == bool(shares.kept) == (strategy == "memory")


def test_an_ordinary_turn_displaces_nothing():
    standing = plan_shares("memory", 8000)
    shares = allotted(8000, recall=standing.recall)
    assert (shares.kept, shares.recall) == (standing.kept, standing.recall)
    assert shares.recent >= standing.recent


def test_a_wide_search_displaces_older_turns_but_not_the_last_few_or_kept_words():
    assert allotted(8000, recall=9000) == Shares(500, 300, 8000 - 800 - 2688, 2688)


def test_only_what_the_turn_refers_to_displaces_kept_words():
    assert allotted(8000, recall=9000, referents=6000) == Shares(500, 300, 6000, 1200)


def test_on_a_small_budget_kept_words_take_what_recall_leaves():
    assert allotted(2000).kept == plan_shares("memory", 2000).kept > 0
    assert allotted(2000, recall=9000).kept == 0


def test_no_part_has_less_room_under_a_larger_budget():
    wide = [allotted(history, recall=10**6) for history in range(500, 40_000, 250)]
    for part in ("summary", "recall", "kept"):
        sizes = [getattr(each, part) for each in wide]
        assert sizes == sorted(sizes)


@settings(derandomize=True, database=None, deadline=None)
@given(*[st.integers(0, 6000)] * 7)
def test_shares_add_up_and_keep_the_last_exchanges(history, last, older, summary, kept, recall, referents):
    shares = allot(
        plan_shares("memory", history), history, Demand(last, last + older, summary, kept, recall, referents)
    )
    assert min(shares.summary, shares.recent, shares.recall, shares.kept) >= 0
    assert shares.total == history
    assert shares.recent >= (last if last <= history else history // 2)
