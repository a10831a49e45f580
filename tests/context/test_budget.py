import pytest

from service.context.budget import plan_budget
from service.conversation.errors import OverBudget
from service.conversation.options import ContextOptions
from tests.context.scenes import assistant, built, chat, stored, user, words


def planned(window=8192, *, replies=(), asked="hi", max_input=None, max_output=None, output_cap=None, **options):
    recent = stored([each for length in replies for each in (user("q"), assistant(words(length)))])
    return plan_budget(
        ContextOptions(**options),
        window=window,
        max_input=max_input,
        max_output=max_output,
        output_cap=output_cap,
        recent=recent,
        new=stored([user(asked)]),
    )


@pytest.mark.parametrize(("window", "reserve"), [(512, 128), (1024, 256), (4096, 256), (128_000, 512)])
def test_the_floor(window, reserve):
    budget = planned(window, replies=[5] * 10)
    assert (budget.reserve, budget.prompt) == (reserve, window - reserve)


def test_the_reserve_follows_the_95th_percentile_in_steps():
    assert planned(replies=[20] * 19 + [3000]).reserve == planned().reserve
    assert {planned(replies=[20] * 10 + [length] * 10).reserve for length in range(950, 1350, 50)} == {1536}
    assert planned(replies=[7000]).reserve == 4096
    assert planned(replies=[3000], max_output=1000).reserve == 1000


@pytest.mark.parametrize(
    ("asked", "reserve"),
    [
        ("Explain it in detail", 2048),
        ("请详细说明", 2048),
        ("Write a 2,000-word essay", 3072),
        ("Write a detailed essay of at least 500 words", 2048),
        ("写一篇2000字的文章", 3072),
        ("How long is the trip?", 512),
        ("In 20 words", 512),
    ],
)
def test_asking_for_a_long_answer(asked, reserve):
    assert planned(asked=asked).reserve == reserve


def test_the_callers_cap_wins():
    assert planned(output_cap=50, replies=[3000]).prompt == 8192 - 50
    assert planned(output_cap=6000, reserve_tokens=100).prompt == 8192 - 6000
    with pytest.raises(OverBudget, match=r"9000.*8192"):
        planned(output_cap=9000)


def test_the_lowest_limit_caps_the_prompt():
    assert planned(max_prompt_tokens=700).prompt == 700
    assert planned(max_input=5000).prompt == 5000
    assert planned(max_prompt_tokens=100_000, reserve_tokens=192).prompt == 8000


def test_an_automatic_reserve_yields_to_the_new_message_alone():
    log = [*chat(5), user(words(900))]
    prompt = built(log, budget=planned(1024))
    assert prompt.report["verbatim"] == [[11, 11]]
    assert prompt.report["budget"] == {
        "window": 1024,
        "reserve": 1024 - prompt.tokens,
        "prompt": prompt.tokens,
        "history": 32_000,
    }


@pytest.mark.parametrize("fixed", [{"output_cap": 256}, {"reserve_tokens": 256}, {"max_prompt_tokens": 768}])
def test_a_chosen_limit_does_not(fixed):
    with pytest.raises(OverBudget, match="may have 768"):
        built([user(words(900))], budget=planned(1024, **fixed))
