import random

import pytest

from service.tokens.estimate import Calibration, EstimateCounter
from service.tokens.openai import openai_counter

EXACT = openai_counter("gpt-4o")


def prompt(words):
    return [{"role": "user", "content": " word" * words}]


def converse(calibration, provider, sizes):
    """Report a provider's count for prompts of these sizes, and return the counter's name after each."""
    names = []
    for size in sizes:
        counter = calibration.counter
        calibration.observe(counter.prompt(prompt(size), {}), round(provider(size + 7)), counter.name)
        names.append(calibration.counter.name)
    return names


def count(calibration, size):
    return calibration.counter.prompt(prompt(size), {})


@pytest.mark.parametrize(
    "text", ["Where is my parcel?" * 9, "我想订一家靠近地铁站的酒店。" * 9, "配送はいつですか😀" * 9]
)
def test_the_estimate_is_above_both_of_openais_vocabularies(text):
    assert EstimateCounter().text(text) > max(EXACT.text(text), openai_counter("gpt-4").text(text))


def test_the_estimate_allows_a_token_for_each_digit():
    assert [EstimateCounter(1).text("7" * n) for n in range(1, 9)] == list(range(1, 9))


def test_the_scale_is_part_of_the_name():
    assert EstimateCounter(1.5).name != EstimateCounter().name == EstimateCounter().name
    assert not EstimateCounter().exact


@pytest.mark.parametrize("base", [EstimateCounter(), EXACT])
def test_one_higher_report_raises_the_count_at_once(base):
    calibration = Calibration(base)
    converse(calibration, lambda tokens: tokens * 1.45, [1_000])
    assert 1.45 * 4_007 <= count(calibration, 4_000) * 1.02 <= 1.65 * 4_007


@pytest.mark.parametrize("sizes", [[10, 3_000], [3_000, 10], [900, 2_000, 10]])
def test_a_hidden_prompt_is_learnt_as_an_offset(sizes):
    calibration = Calibration(EXACT)
    converse(calibration, lambda tokens: tokens + 300, sizes)
    assert 20_307 <= count(calibration, 20_000) <= 20_320
    assert not calibration.counter.exact


def test_an_exact_counter_stays_for_noise_and_low_reports():
    calibration = Calibration(EXACT)
    for provider in (lambda tokens: tokens + 2, lambda tokens: tokens * 0.8):
        assert set(converse(calibration, provider, range(10, 2_000, 10))) == {EXACT.name}


def test_one_odd_report_does_not_burden_an_exact_counter_for_ever():
    calibration = Calibration(EXACT)
    converse(calibration, lambda tokens: tokens + 3_000, [100])
    converse(calibration, lambda tokens: tokens, range(10, 2_000, 10))
    assert calibration.counter is EXACT


def test_an_estimate_falls_slowly_and_no_lower_than_its_vocabulary():
    calibration = Calibration(EstimateCounter())
    names = converse(calibration, lambda tokens: tokens * 0.7, range(500, 2_500, 10))
    assert set(names[:30]) == {EstimateCounter().name}
    assert names[-1] == EstimateCounter(1).name


@pytest.mark.parametrize("provider", [lambda _: 0, lambda _: -1, lambda _: 10**9, lambda tokens: tokens / 4])
def test_nonsense_and_truncation_teach_nothing(provider):
    assert set(converse(Calibration(EstimateCounter()), provider, [2_000] * 70)) == {EstimateCounter().name}


def test_a_noisy_provider_changes_the_counter_rarely():
    chance, calibration = random.Random(1), Calibration(EstimateCounter())
    sizes = [chance.randrange(20, 1_500) for _ in range(600)]
    names = converse(calibration, lambda tokens: tokens * chance.uniform(1.3, 1.6), sizes)
    assert sum(map(str.__ne__, names, names[1:])) <= 6
    assert 1.6 * 1_507 <= count(calibration, 1_500) <= 1.8 * 1_507


def test_replies_to_an_earlier_counter_do_not_compound():
    base = EstimateCounter()
    calibration, names = Calibration(base), set()
    for _ in range(10):
        calibration.observe(1_000, 1_500, base.name)
        names.add(calibration.counter.name)
    calibration.observe(1_000, 3_000, "another")
    assert names == {calibration.counter.name}


@pytest.mark.parametrize("template", [30, 60, 300])
def test_a_short_prompts_template_is_not_learnt_as_a_ratio(template):
    calibration = Calibration(EstimateCounter())
    converse(calibration, lambda tokens: tokens + template, [10, 3, 25] * 20)
    assert count(calibration, 10) >= 17 + template
    assert count(calibration, 8_000) <= EstimateCounter().prompt(prompt(8_000), {}) + template


def test_a_shorter_prompt_takes_back_an_offset_at_once():
    calibration = Calibration(EstimateCounter())
    converse(calibration, lambda tokens: (tokens - 7) * 5, [90, 1])
    assert count(calibration, 1) < 170
    assert count(calibration, 90) >= 450


@pytest.mark.parametrize("seed", range(60))
def test_any_plausible_provider_leaves_short_prompts_sane_and_long_ones_covered(seed):
    chance, calibration, plain = random.Random(seed), Calibration(EstimateCounter()), EstimateCounter(1)
    ratios = {" word": chance.uniform(0.8, 6), "酒店": chance.uniform(0.5, 3)}
    offset, in_flight, known = chance.randrange(60), [], set()
    for _ in range(100):
        unit, size = chance.choice(list(ratios)), int(2 ** chance.uniform(seed % 10, 12))
        messages, counter = [{"role": "user", "content": unit * size}], calibration.counter
        counted, true = counter.prompt(messages, {}), round(plain.text(unit * size) * ratios[unit]) + offset
        assert unit not in known or counted >= true
        in_flight.append((unit, size, counted, true, counter.name))
        while len(in_flight) > chance.randrange(6):
            unit, size, *report = in_flight.pop(chance.randrange(len(in_flight)))
            calibration.observe(*report)
            known |= {unit} if size > 2_000 else set()
            assert count(calibration, 1) < 500
    worst = max(1.25, *ratios.values())
    assert count(calibration, 1) <= 34 * 1.15 * worst + offset + 64
    assert count(calibration, 8_000) <= 8_000 * (1.15 * worst + 0.3)
